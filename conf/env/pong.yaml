id: ALE/Pong-v5
kwargs: {frameskip: 1}  # the wrapper skips frames itself
wrappers: [AtariWrapper]
frame_stack: 4
