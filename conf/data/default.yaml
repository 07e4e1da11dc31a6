# The defaults: see python -m tagnn.train --help.
{}
