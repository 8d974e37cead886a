"""Learning from `train.demonstrations`.

`log` reads recorded episodes in the env's own units, and `teacher` has a rule or an agent play some. `conversion`
makes a `Dataset` of them, which a network takes. `cloning` and `replay` train on that, and `start` joins them.
"""
