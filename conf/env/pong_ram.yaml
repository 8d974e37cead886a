id: ALE/Pong-v5
kwargs: {obs_type: ram}
