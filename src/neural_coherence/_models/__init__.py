"""A model on its own: building it, calling it, and finding its layers.

by_name, from_config, scripts    an architecture from a name, a config or the user's file
placement, weights               borrowing it, and loading and digesting its weights
calling, acceleration, batching  how a batch goes through it
layers, layout                   which calls are layers, and what their axes mean
"""
