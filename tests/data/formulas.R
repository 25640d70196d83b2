# Writes formulas.json. Run it in this folder: Rscript formulas.R
library(splines)

# The functions that bayesift has beyond R's.
square <- function(x) x^2
center <- function(x) x - mean(x)
Treatment <- function(level) contr.treatment(3, base = match(level, levels(births$race)))
np.log <- log
np.arctan <- atan

# bayesift's names and order for the combinations.
interaction <- function(...) base::interaction(..., drop = TRUE, sep = ":", lex.order = TRUE)

births <- read.csv("../../src/bayesift/datasets/birthwt.csv", stringsAsFactors = TRUE)
new <- transform(births[c(1, 60, 150), ], age = c(10, 25, 50), lwt = c(70, 130, 260))
formulas <- r"---(bwt ~ age + lwt - 1
bwt ~ 0 + race + age
bwt ~ (age + lwt - 1) + smoke
bwt ~ . - low
bwt ~ age + offset(100 * log(lwt))
log(bwt) ~ log(lwt) + I(age^2) + factor(smoke)
bwt ~ relevel(race, ref = 'white')
bwt ~ relevel(race, 'other') + as.factor(ht)
bwt ~ age + interaction(race, smoke)
bwt ~ C(race, contr.sum) * smoke
bwt ~ C(race, contr = contr.treatment(3, base = 2))
bwt ~ C(race, Treatment('white'))
bwt ~ poly(age, 3)
bwt ~ poly(age, 2, raw = TRUE)
bwt ~ bs(lwt, df = 5)
bwt ~ bs(lwt, knots = c(110, 150), degree = 2)
bwt ~ splines::ns(age, 3)
bwt ~ ns(lwt, df = 1)
bwt ~ ns(lwt, knots = 120, Boundary.knots = c(90, 200))
bwt ~ (age + race + smoke)^2
bwt ~ (age + lwt + smoke)**3 - lwt:age:smoke
bwt ~ race/age
bwt ~ race + age %in% race
bwt ~ lwt*age %in% smoke
bwt ~ age*race - age
bwt ~ scale(age) + I(ftv %in% 1:2) + I(lwt %/% 50)
bwt ~ cut(age, c(0, 20, 30, 60)) + ifelse(race == 'black' & !smoke, 1, 0)
bwt ~ cut(age, c(0, 20, 30, 60), right = FALSE)
bwt ~ cut(age, c(0, 20, 30, 60), c('young', 'middle', 'old'))
bwt ~ factor(smoke, levels = c(1, 0), labels = c('yes', 'no'))
bwt ~ factor(smoke, c(1, 0), c('yes', 'no')))---"

rows <- data.frame(
  x = c(-2.71, -1.5, -0.33, 0.25, 0.5, 1, 2.5, 3.86),
  m = c(2, -1, 0, 1, -2, 1, 3, 0),
  age = c(19, 25, 33, 40, 47, 58, 60, 71),
  g = factor(c("p", "q", "r", "p", "q", "r", "p", "q")),
  day = as.Date("2024-01-20") + 9 * 0:7
)
calls <- r"---(I(x + m - age * x / 3)
I(10 * age %/% 10)
I(x * age %% 2 + m %% -2 + x %/% 2)
I(x * m %in% c(1, 2))
I(m %in% -1:1)
I(m %in% c(3:2, -2))
I(m %in% (0:2 * 2 - 1))
I(x %in% 0.5:3)
I(-x^2 + 2^-m + 2^m^2 + x**3 / 2L)
I(!x > 0 & m < 1 | age >= 60)
I(x * !m + 1)
I((x <= 1) + 2 * (m == 0) + 4 * (m != 1))
I(g %in% c('p', 'r') & g != 'p')
I(day >= '2024-02-16')
as.numeric(day - as.Date('2024-01-31'))
log(age)
log(age, 3)
log(base = 3, x = age)
I(log2(age) + log10(age) * log1p(age))
I(exp(x) * expm1(m))
exp(x > 0)
I(sqrt(age) + square(x) * abs(m))
I(sign(x) + floor(x) * ceiling(x) / trunc(age / 7))
I(round(x) + round(x / 7, 2) + round(age, digits = -1))
I(sin(pi * x) + cos(x) * tan(m) - tanh(x))
I(np.log(age) * np.arctan(x))
pmin(x, m, 1)
pmax(x, m)
ifelse(x > 0, age, no = -Inf < m)
as.integer(x)
as.numeric(m > 0)
cut(age, c(18, 40, 60, 80), FALSE)
cut(age, c(18, 40, 60, 80), labels = FALSE, right = FALSE)
cut(x, -4:4, FALSE)
cut(x, 3, F)
poly(x, degree = 2)
I(poly(x, 1) * m)
bs(x, 4, degree = 2, Boundary.knots = c(-3, 4))
bs(x, 4, 1, 2)
ns(x, knots = -1:1)
ns(x, 3, c(0, 1))
scale(x, FALSE)
scale(x, 1, 2)
scale(x, scale = FALSE)
center(x)
I((x - mean(x)) / sd(x) + median(age) * min(m) / max(m))
cbind(age, 80 - age))---"

for_each <- function(lines, f) sapply(strsplit(lines, "\n")[[1]], f, simplify = FALSE)
fits <- for_each(formulas, function(formula) {
  fit <- lm(as.formula(formula), births)
  list(coefficients = as.list(coef(fit)), predictions = suppressWarnings(predict(fit, new)))
})
values <- for_each(calls, function(call) matrix(as.numeric(eval(str2lang(call), rows)), nrow(rows)))

json <- function(x) jsonlite::toJSON(x, auto_unbox = TRUE, digits = I(12), dataframe = "columns")
entries <- function(x) paste0('  "', names(x), '": ', sapply(x, json), collapse = ",\n")
cat(file = "formulas.json", sep = "",
  '{\n "source": ', json(R.version.string), ',\n "fits": {\n', entries(fits),
  '\n },\n "rows": ', json(rows), ',\n "values": {\n', entries(values), "\n }\n}\n")
