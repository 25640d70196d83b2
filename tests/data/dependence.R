# Writes dependence.json. It needs sandwich, nlme and jsonlite.
library(sandwich)
library(nlme)
set.seed(2)
sizes <- sample(3:14, 60, replace = TRUE)
g <- rep(seq_along(sizes), sizes)
n <- length(g)
d <- data.frame(g, a = round(rnorm(n), 2), b = round(rnorm(60), 2)[g], w = round(runif(n, 1, 4), 1))
shared <- rnorm(60, sd = 0.6)[g] + rnorm(60, sd = 0.4)[g] * d$a
d$level <- round(1 + 0.5 * d$a + 0.3 * d$b + shared + rnorm(n), 2)
d$sick <- rbinom(n, 1, plogis(-0.3 + 0.6 * d$a + 2 * shared))
d$visits <- rpois(n, exp(1 + 0.4 * d$a + shared))
d$t <- ave(sample(1:3, n, replace = TRUE, prob = c(0.7, 0.2, 0.1)), g, FUN = cumsum)
d$day <- cumsum(sample(1:3, n, replace = TRUE, prob = c(0.7, 0.2, 0.1)))
d$hour <- round(cumsum(runif(n, 0.5, 2)), 2)
drift <- function(correlation) arima.sim(list(ar = correlation), max(d$day))[d$day]
d$flow <- round(2 + 0.5 * d$a + drift(0.75), 2)
d$swing <- round(0.5 * d$a + drift(-0.6), 2)

clustered <- function(fit) {
  list(
    mean = coef(fit), CR0 = vcovCL(fit, ~g, "HC0", cadjust = FALSE), CR2 = vcovCL(fit, ~g, "HC2"),
    jackknife = vcovJK(fit, ~g)
  )
}
tight <- glm.control(1e-12)
serial <- function(formula, structure, ...) {
  fit <- gls(formula, d, structure, ...)
  correlation <- coef(fit$modelStruct$corStruct, unconstrained = FALSE)
  list(mean = coef(fit), sd = sqrt(diag(vcov(fit))), sigma = fit$sigma, correlation = correlation)
}
content <- list(
  table = as.list(d),
  clustered = list(
    level = clustered(lm(level ~ a + b, d)),
    sick = clustered(glm(sick ~ a + b, binomial, d, control = tight)),
    visits = clustered(glm(visits ~ a + b, poisson, d, control = tight))
  ),
  serial = list(
    gaps = serial(flow ~ a + b, corAR1(0.5, ~day)),
    negative = serial(swing ~ a + b, corAR1(-0.5, ~day)),
    uneven = serial(flow ~ a + b, corCAR1(0.5, ~hour)),
    panel = serial(flow ~ a + b, corAR1(0.5, ~ t | g)),
    weighted = serial(flow ~ a + b, corAR1(0.5, ~day), weights = ~ I(1 / w))
  )
)
jsonlite::write_json(content, "dependence.json", digits = I(10))
