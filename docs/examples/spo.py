from pipeline.methods import PPO


class SPO(PPO):
    """Simple Policy Optimization (Xie et al., 2024), which has a quadratic penalty in place of PPO's clipping."""

    epsilon: float = 0.2

    def policy_loss(self, batch):
        ratio = (batch.log_prob - batch.old_log_prob).exp()
        self.logger.record("spo/ratio", ratio.mean())
        return -(ratio * batch.advantage - batch.advantage.abs() * (ratio - 1) ** 2 / (2 * self.epsilon)).mean()
