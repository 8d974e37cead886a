id: MiniGrid-Empty-5x5-v0
wrappers: [minigrid.wrappers.FlatObsWrapper]
