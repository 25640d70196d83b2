# Rscript families.R JOB TABLE.csv: prints fits a second of 7 columns, or held-out log hazards.
library(survival)
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[2])

if (arguments[1] == "bic.surv") {
  X <- model.matrix(~ ., d[setdiff(names(d), c("id", "time", "status", "fold"))])[, -1]
  risk <- numeric(nrow(d))
  for (k in unique(d$fold)) {
    train <- d$fold != k
    fit <- BMA::bic.surv(X[train, ], d$time[train], as.integer(d$status[train] == 2))
    risk[!train] <- X[!train, ] %*% fit$postmean
  }
  cat(risk)
} else {
  X <- as.matrix(d[1:14])
  times <- if (arguments[1] == "cox") Surv(d$months, d$y)
  control <- coxph.control()
  y <- factor(d$y)
  fit <- switch(arguments[1],
    cox = function(X) coxph.fit(X, times, NULL, NULL, NULL, control, NULL, "efron", NULL, FALSE),
    ordinal = function(X) MASS::polr(y ~ X),
    multinomial = function(X) nnet::multinom(y ~ X, trace = FALSE))
  fit(X[, 1:7])
  count <- if (arguments[1] == "cox") 500 else 40
  cat(count / system.time(for (i in 1:count) fit(X[, sample(14, 7)]))[["elapsed"]])
}
