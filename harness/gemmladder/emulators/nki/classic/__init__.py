"""The front end for classic NKI, `neuronxcc.nki`, as released in Neuron SDK 2.26.1."""
