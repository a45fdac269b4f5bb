# The library of this folder, and its unit tests.
