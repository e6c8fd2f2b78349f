"""Callbacks for trainers, each a thin shell over `Recorder`. Importing one needs its trainer's extra."""
