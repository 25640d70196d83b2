# Random intercepts and fixed effects on a simulated table, for test_levels.py.
library(lme4)
set.seed(1)
n <- 600
school <- sample(30, n, TRUE, prob = rgamma(30, 3))
t <- data.frame(
  school = sprintf("s%02d", school), class = sample(4, n, TRUE),
  rater = sprintf("r%02d", sample(24, n, TRUE)), x = round(rnorm(n), 3),
  size = round(rnorm(30), 3)[school], w = round(runif(n, 0.5, 2), 2)
)
eta <- 0.5 * t$x + 0.3 * t$size + 0.7 * rnorm(30)[school]
t$y <- round(3 + eta + rnorm(n) + 0.6 * rnorm(120)[4 * (school - 1) + t$class] +
  0.5 * rnorm(24)[factor(t$rater)], 3)
t$won <- rbinom(n, 1, plogis(eta))
t$visits <- rpois(n, exp(eta))

mixed <- function(formula, family = "gaussian", weighted = FALSE) {
  t$weight <- if (weighted) t$w else 1
  fit <- if (family == "gaussian") {
    lmer(as.formula(formula), t, weights = weight)
  } else {
    glmer(as.formula(formula), t, family, nAGQ = 15)
  }
  sd <- attr(VarCorr(fit)$school, "stddev")[[1]]
  effects <- ranef(fit)$school[, 1]
  if (family != "gaussian") { # Posterior means by quadrature, in place of the modes.
    u <- seq(-5, 5, 0.01)
    eta <- outer(predict(fit, re.form = NA), u, "+")
    y <- getME(fit, "y")
    logs <- rowsum(y * eta - if (family == "poisson") exp(eta) else log1p(exp(eta)), t$school)
    weights <- t(t(exp(logs - apply(logs, 1, max))) * dnorm(u, 0, sd))
    effects <- c(weights %*% u / rowSums(weights))
  }
  list(
    formula = formula, family = family, weighted = weighted, mean = fixef(fit),
    sd = sqrt(diag(as.matrix(vcov(fit)))), school = unname(effects),
    school_sd = sd, fitted = head(fitted(fit), 50)
  )
}
fits <- list(
  one = mixed("y ~ x + size + (1 | school)"),
  weighted = mixed("y ~ x + size + (1 | school)", weighted = TRUE),
  crossed = mixed("y ~ x + size + (1 | school) + (1 | rater)"),
  nested = mixed("y ~ x + size + (1 | school/class)"),
  binary = mixed("won ~ x + size + (1 | school)", "binomial"),
  counts = mixed("visits ~ x + size + (1 | school)", "poisson")
)
fixed <- function(fit) as.list(setNames(coef(summary(fit))["x", 1:2], c("mean", "sd")))
within <- list(
  gaussian = fixed(lm(y ~ x + school + rater, t)),
  binomial = fixed(glm(won ~ x + school + rater, binomial, t)),
  poisson = fixed(glm(visits ~ x + school + rater, poisson, t))
)
jsonlite::write_json(
  list(table = as.list(t), fits = fits, within = within), "lme4.json",
  digits = 10, auto_unbox = TRUE
)
