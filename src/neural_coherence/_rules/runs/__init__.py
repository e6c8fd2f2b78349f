"""Several runs' `Trajectories` in, a score for each of their checkpoints out.

comparison      the runs side by side, once they are known to be comparable
source_scale    their source scores on one scale
rules           the scores; `classifiers` and `backbones` have their arithmetic
selection       the pick, and the runs' ranking
"""
