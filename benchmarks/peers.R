# Rscript peers.R PACKAGE JOB DATA.csv SEED: prints seconds, then inclusion probabilities.
# The outcome is the first column. Every job has g = n and a uniform prior on models.
arguments <- commandArgs(TRUE)
package <- arguments[1]
job <- arguments[2]
if (!requireNamespace(package, quietly = TRUE)) quit(status = 3)
suppressMessages(library(package, character.only = TRUE))
data <- read.csv(arguments[3], header = FALSE, na.strings = "nan")
names(data)[1] <- "y"
data[-1] <- scale(data[-1])
n <- nrow(data)
p <- ncol(data) - 1
exact <- !endsWith(job, "sample")
set.seed(as.integer(arguments[4]))

runs <- list(
  BMS = function() {
    fit <- bms(data, g = "UIP", mprior = "uniform", mcmc = if (exact) "enumerate" else "bd",
               iter = if (exact) 2^p - 1 else 1e5, nmodel = 0, user.int = FALSE)
    coef(fit, order.by.pip = FALSE)[, "PIP"]
  },
  BAS = function() {
    fit <- switch(job,
      enumerate = bas.lm(y ~ ., data, prior = "g-prior", alpha = n, modelprior = uniform(),
                         method = "deterministic", n.models = 2^p),
      sample = bas.lm(y ~ ., data, prior = "g-prior", alpha = n, modelprior = uniform(),
                      method = "MCMC", MCMC.iterations = 2e5, renormalize = FALSE))
    fit$probne0[-1]
  },
  mice = function() {
    # The quickest of its methods, and then BAS's sampler on each imputation.
    imputed <- mice(data, m = 20, method = "norm", printFlag = FALSE)
    rowMeans(sapply(1:20, function(i) {
      BAS::bas.lm(y ~ ., complete(imputed, i), prior = "g-prior", alpha = n,
                  modelprior = BAS::uniform(), method = "MCMC", MCMC.iterations = 2e5,
                  renormalize = FALSE)$probne0[-1]
    }))
  },
  BayesVarSel = function() {
    search <- if (exact) Bvs else function(...) GibbsBvs(..., n.iter = 5000, seed = runif(1, 0, 1e7))
    fit <- search(y ~ ., data = data, prior.betas = "gZellner", prior.models = "Constant",
                  time.test = FALSE)
    unlist(fit$inclprob)
  },
  mombf = function() {
    logistic <- startsWith(job, "logistic")
    fit <- modelSelection(
      if (logistic) data$y else data$y - mean(data$y), cbind(1, as.matrix(data[-1])),
      includevars = c(TRUE, rep(FALSE, p)), enumerate = exact, niter = if (logistic) 2e3 else 2e4,
      priorCoef = zellnerprior(tau = n), priorDelta = modelunifprior(),
      priorVar = igprior(1e-6, 1e-6), family = if (logistic) "binomial" else "normal",
      method = if (logistic) "Laplace" else "auto", verbose = FALSE)
    fit$margpp[-1]
  }
)
invisible(capture.output(seconds <- system.time(inclusion <- runs[[package]]())[["elapsed"]]))
cat("\n", seconds, inclusion, "\n")
