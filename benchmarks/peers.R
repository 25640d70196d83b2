# Rscript peers.R JOB TABLE.csv SEEDS: for each seed, prints a line of seconds and then the job's
# numbers, which are inclusion probabilities unless a comment says otherwise.
# A job's name starts with its package. The outcome is `y`, and the terms' names start with x.
# Where a package has them, the priors are g = n and a uniform one on models.
arguments <- commandArgs(TRUE)
job <- arguments[1]
suppressMessages(library(sub(" .*", "", job), character.only = TRUE))
table <- read.csv(arguments[2])
X <- scale(table[startsWith(names(table), "x")])
y <- table$y
d <- data.frame(y, X)
n <- nrow(X)
p <- ncol(X)

bas_lm <- function(d, prior = "g-prior", alpha = n, ...) {
  BAS::bas.lm(y ~ ., d, prior = prior, alpha = alpha, modelprior = BAS::uniform(), ...)$probne0[-1]
}
bas_sample <- function(d) bas_lm(d, method = "MCMC", MCMC.iterations = 2e5, renormalize = FALSE)
bas_glm <- function(family, ...) {
  bas.glm(y ~ ., family, d, betaprior = g.prior(as.numeric(n)), modelprior = uniform(), ...)$probne0[-1]
}
bayes_var_sel <- function(search, ...) {
  unlist(search(y ~ ., data = d, prior.betas = "gZellner", prior.models = "Constant",
                time.test = FALSE, ...)$inclprob)
}
bms_inclusion <- function(...) {
  fit <- bms(d, g = "UIP", mprior = "uniform", nmodel = 0, user.int = FALSE, ...)
  coef(fit, order.by.pip = FALSE)[, "PIP"]
}
model_selection <- function(y, ...) {
  modelSelection(y, cbind(1, X), includevars = c(TRUE, rep(FALSE, p)),
                 priorCoef = zellnerprior(tau = n), priorDelta = modelunifprior(),
                 priorVar = igprior(1e-6, 1e-6), verbose = FALSE, ...)$margpp[-1]
}
# Fits so many models of half the terms, for packages that cannot select. Gives that number.
single_fits <- function(count, fit) {
  for (i in seq_len(count)) fit(X[, sample(p, p / 2)])
  count
}

jobs <- list(
  "BAS exact" = function() bas_lm(d, method = "deterministic", n.models = 2^p),
  "BAS zellner-siow" = function() bas_lm(d, "JZS", 1, method = "deterministic", n.models = 2^p),
  "BayesVarSel exact" = function() bayes_var_sel(Bvs),
  "BMS exact" = function() bms_inclusion(mcmc = "enumerate", iter = 2^p - 1),
  "mombf exact" = function() model_selection(y - mean(y), enumerate = TRUE),

  "BAS sample" = function() bas_sample(d),
  "BayesVarSel sample" = function() bayes_var_sel(GibbsBvs, n.iter = 2500, seed = runif(1, 0, 1e7)),
  "BMS sample" = function() bms_inclusion(mcmc = "bd", iter = 5e4),
  "mombf sample" = function() model_selection(y - mean(y), enumerate = FALSE, niter = 2e4),

  "BAS binomial" = function() bas_glm(binomial(), method = "deterministic", n.models = 2^p),
  "BAS poisson" = function() bas_glm(poisson(), method = "deterministic", n.models = 2^p),
  "mombf binomial" = function() {
    model_selection(y, family = "binomial", method = "Laplace", enumerate = TRUE)
  },
  "BAS binomial sample" = function() {
    bas_glm(binomial(), method = "MCMC", MCMC.iterations = 8000, renormalize = FALSE)
  },
  "mombf binomial sample" = function() {
    model_selection(y, family = "binomial", method = "Laplace", enumerate = FALSE, niter = 200)
  },
  "BMA cox" = function() bic.surv(X, table$months, y)$probne0 / 100,

  "survival fits" = function() {
    times <- Surv(table$months, y)
    control <- coxph.control()
    single_fits(500, function(X) {
      coxph.fit(X, times, NULL, NULL, NULL, control, NULL, "efron", NULL, FALSE)
    })
  },
  "MASS fits" = function() single_fits(30, function(X) polr(factor(y) ~ X)),
  "nnet fits" = function() single_fits(30, function(X) multinom(y ~ X, trace = FALSE)),
  "stats fits" = function() {
    single_fits(200, function(X) glm.fit(cbind(1, X), y, family = Gamma("log")))
  },
  "lme4 fits" = function() single_fits(30, function(X) lmer(y ~ X + (1 | g), table["g"])),
  # Gives the coefficients.
  "fixest fit" = function() {
    coef(feols(xpd(y ~ .[colnames(X)] | county + year), table, vcov = "iid", nthreads = 0))
  },

  # Its default number of imputations, by its quickest method, and then BAS's sampler on each.
  "mice sample" = function() {
    imputed <- mice(d, m = 5, method = "norm", printFlag = FALSE)
    rowMeans(sapply(1:5, function(i) bas_sample(complete(imputed, i))))
  },

  "BGLR sample" = function() {
    BGLR(y, ETA = list(list(X = X, model = "BayesC")), nIter = 3000, burnIn = 500, thin = 1,
         verbose = FALSE, saveAt = tempfile())$ETA[[1]]$d
  },
  # Gives the coefficients.
  "glmnet fit" = function() as.vector(coef(cv.glmnet(X, y), s = "lambda.min")),
  "susieR fit" = function() susie(X, y)$pip,
  # Gives the number of each term's credible set, or 0.
  "susieR sets" = function() {
    sets <- susie(X, y)$sets$cs
    replace(numeric(p), unlist(sets), rep(seq_along(sets), lengths(sets)))
  },
  # Gives the intercept and the slopes on the table's scale, and then whether each term is selected:
  # one that leads a credible set, or whose inclusion is over 0.5. Ten effects would be too few.
  "susieR selection" = function() {
    fit <- susie(as.matrix(table[colnames(X)]), y, L = 30)
    leads <- vapply(fit$sets$cs, function(set) set[which.max(fit$pip[set])], 0)
    c(coef(fit), fit$pip > 0.5 | seq_len(p) %in% leads)
  }
)

for (seed in seq_len(as.integer(arguments[3]))) {
  set.seed(seed)
  invisible(capture.output(seconds <- system.time(numbers <- jobs[[job]]())[["elapsed"]]))
  cat("\nrun", seconds, format(numbers, digits = 10), "\n")
}
