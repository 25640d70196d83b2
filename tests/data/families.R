# Writes families.json. It needs survival, MASS, nnet and jsonlite.
library(survival)
set.seed(1)
n <- 500
d <- data.frame(a = round(rnorm(n, 50, 10), 1), b = rbinom(n, 1, 0.4))
d$g <- sample(c("p", "q", "r"), n, TRUE)
d$site <- sample(c("east", "west"), n, TRUE)
d$family <- sample(120, n, TRUE)
d$w <- round(runif(n, 0.5, 3), 2)
d$o <- round(rnorm(n, 0, 0.3), 2)
eta <- 0.05 * (d$a - 50) - 0.6 * d$b + 0.4 * (d$g == "r")
frailty <- rnorm(120, 0, 0.6)[d$family]
time <- ceiling(rexp(n, exp(eta + frailty + (d$site == "west")) / 30))
end <- sample(5:80, n, TRUE)
d$stop <- pmin(time, end)
d$dead <- as.integer(time <= end)
d$start <- floor(d$stop * runif(n) * rbinom(n, 1, 0.5))
d$grade <- findInterval(eta + rlogis(n), c(-1.5, -0.3, 0.5, 1.6))
d$kind <- c("u", "v", "x")[max.col(outer(eta, c(0, 1, -1)) - log(rexp(3 * n)))]
d$cost <- round(exp(5 + eta) * rgamma(n, 2, 2), 1)

describe <- function(mean, covariance, fit) {
  list(mean = unname(mean), sd = unname(sqrt(diag(covariance))), loglik = as.numeric(logLik(fit)))
}
of_cox <- function(fit) describe(coef(fit), vcov(fit), fit)
cox <- coxph(Surv(stop, dead) ~ a + b + g, d)
late <- coxph(Surv(start, stop, dead) ~ a + b + g + strata(site) + offset(o), d)
curves <- function(fit) {
  lapply(1:4, function(i) {
    own <- survfit(fit, d[i, ], conf.type = "log-log")
    unclass(summary(own, times = c(5, 12, 30)))[c("surv", "lower", "upper")]
  })
}
ordinal <- MASS::polr(ordered(grade) ~ a + b + g, d, Hess = TRUE, control = list(reltol = 1e-15))
cuts_first <- c(5:8, 1:4)
classes <- nnet::multinom(kind ~ a + b + g, d, trace = FALSE, reltol = 1e-15, maxit = 1000)
by_term <- c(t(matrix(1:10, 5)))
gamma <- glm(cost ~ a + b + g, Gamma("log"), d, control = list(epsilon = 1e-14))
fits <- list(
  cox = of_cox(cox),
  late = of_cox(late),
  weighted = of_cox(coxph(Surv(stop, dead) ~ a + b + g, d, weights = w, robust = FALSE)),
  surveyed = of_cox(coxph(Surv(stop, dead) ~ a + b + g, d, weights = w, robust = TRUE)),
  clustered = of_cox(coxph(Surv(stop, dead) ~ a + b + g, d, cluster = family)),
  ordinal = describe(
    c(ordinal$zeta, coef(ordinal)), vcov(ordinal)[cuts_first, cuts_first], ordinal
  ),
  multinomial = describe(c(coef(classes)), vcov(classes)[by_term, by_term], classes),
  gamma = describe(coef(gamma), vcov(gamma, dispersion = MASS::gamma.dispersion(gamma)), gamma)
)
content <- list(
  table = as.list(d), fits = fits, dispersion = MASS::gamma.dispersion(gamma),
  curves = list(
    cox = curves(cox), strata = curves(coxph(Surv(start, stop, dead) ~ a + b + strata(site), d))
  ),
  risk = unname(exp(predict(cox) - mean(predict(cox)))[1:4]),
  chances = list(ordinal = unname(fitted(ordinal)[1:4, ]), multinomial = unname(fitted(classes)[1:4, ]))
)
jsonlite::write_json(content, "families.json", digits = I(10), auto_unbox = TRUE)
