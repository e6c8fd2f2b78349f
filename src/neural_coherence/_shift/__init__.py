"""One model, on source and target examples: has the data shifted, and what moves it back?

sites         the layers that can hold a correction, found by trying; `folds` say how each holds it
collectors    their channels' moments, and the first layer's input patches
reference     all that is kept of the source, and a target seen against it
diagnosing    the verdict and the accuracy to expect
corrections   the search for new weights
alignment     its frozen result, and `align`
"""
