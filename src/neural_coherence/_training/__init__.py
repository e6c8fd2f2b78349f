"""A live training in, its pick and its best weights out.

recorder        the entry point
history         the recorded steps, and when they have stopped improving; `source_score` reads their scores
kept_weights    which weights stay within the budget; `live_weights` gets them, and `folder` holds them
ranks           several processes as one
"""
