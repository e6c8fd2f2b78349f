"""A live training in, its pick and its best weights out.

recorder        the entry point
history         the recorded steps; `source_score` and `stopping` say what they mean
kept_weights    which weights stay within the budget; `live_weights` gets them, and `folder` holds them
ranks           several processes as one
"""
