"""Fits pt_act to power. ``files`` and ``flex`` read ``samples``, and ``training`` makes a model of them."""
