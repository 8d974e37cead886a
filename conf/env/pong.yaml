id: ALE/Pong-v5
kwargs: {frameskip: 1}  # the wrapper skips frames itself
wrappers: [stable_baselines3.common.atari_wrappers.AtariWrapper]
frame_stack: 4
