# The library of this folder, and its unit tests.

include src/model/hub.mk
