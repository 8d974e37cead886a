id: mpe/simple_speaker_listener-v4
