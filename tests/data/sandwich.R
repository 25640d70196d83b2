# Writes sandwich.json. It needs sandwich and jsonlite.
library(sandwich)
set.seed(1)
n <- 600
d <- data.frame(a = round(rnorm(n), 2), b = rbinom(n, 1, 0.4), w = round(rlnorm(n, 2, 0.7), 1))
d$level <- round(1 + 0.5 * d$a + rnorm(n) * (0.5 + abs(d$a)), 2)
d$sick <- rbinom(n, 1, plogis(-0.5 + 0.8 * d$a))
d$visits <- rnbinom(n, mu = exp(1.5 + 0.5 * d$a + 0.3 * d$b), size = 2)
d$n <- rpois(n, 12) + 1
d$wins <- rbinom(n, d$n, plogis(0.4 * d$a + rnorm(n, sd = 0.8)))

describe <- function(fit) {
  list(mean = coef(fit), robust = vcovHC(fit, "HC3"), classical = vcov(fit))
}
fits <- list(
  level = lm(level ~ a + b, d),
  weighted_level = lm(level ~ a + b, d, weights = w),
  weighted_sick = glm(sick ~ a + b, quasibinomial, d, weights = w / mean(w)),
  visits = glm(visits ~ a + b, quasipoisson, d),
  weighted_visits = glm(visits ~ a + b, quasipoisson, d, weights = w),
  wins = glm(cbind(wins, n - wins) ~ a + b, quasibinomial, d)
)
content <- list(table = as.list(d), fits = lapply(fits, describe))
jsonlite::write_json(content, "sandwich.json", digits = I(10))
