"""The checkpoint-selection benchmark: plan, train, score, measure, select, publish."""
