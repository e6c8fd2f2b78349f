"""A saved run in, `Trajectories` out.

measure     the entry point, which opens the run and gathers its readings
reader      from one checkpoint's file to its reading; `staging` holds the next, and `remote` does it on Ray
reuse       which stored readings still hold
overview    what a sweep would work with, without sweeping
"""
