"""The engine for CNNs and wide MLPs: SB3's own collection and policies, with updates that read nothing back."""
