"""Metropolis steps that offer each term in turn a flip.

A step of `chain` weighs every flip, and every term of the model leaves it once in a unit of time.
A scan weighs each flip once, and leaves vital terms alone, so among large models it is far cheaper.
"""

from bayesift.arrays import Floats
from bayesift.kernels import chain
from bayesift.kernels.chain import AT_LIMIT, TIME, Standing, State, Target, Trace
from bayesift.kernels.jit import inlined, kernel
from bayesift.kernels.lanes import LANES, strip

_PAUSE = 0.1  # in log odds: terms that always flipped would move in step with one another


@kernel
def scan(target: Target, state: State, exponentials: Floats, trace: Trace) -> bool:
    """Take a scan, and one unit of time, for each row of standard variates (scans, terms).

    Say whether the time is up.
    """
    chain.rebuild(target, state, 0.0)
    standing = chain.assess(target, state)
    for row in range(len(exponentials)):
        weighed = 0  # The simple terms before this one have their present odds in `rates`.
        for t in range(len(target.terms)):
            if state.counts[AT_LIMIT]:
                return True
            if t >= target.simple:
                state.log_odds[t] = chain.term_log_odds(target, state, standing, t)
            else:
                if t >= weighed:
                    weighed = _weigh_lanes(target, state, standing, t // LANES)
                state.log_odds[t] = state.rates[t]
            if min(state.log_odds[t], 0.0) > _PAUSE - exponentials[row, t]:
                chain.flip(target, state, t)
                state.log_odds[t] = -state.log_odds[t]
                standing, weighed = chain.assess(target, state), 0
        chain.accumulate(state, trace, 1.0)
        state.sums[TIME] += 1
        if chain.take_draws(state, trace, standing.log_weight):
            return True
    return False


@inlined
def _weigh_lanes(target: Target, state: State, standing: Standing, v: int) -> int:
    strip(state.rates)[v] = chain.simple_log_odds(target, state, standing, v)
    return (v + 1) * LANES
