"""A PI controller for the tank."""


class PI:
    def reset(self):
        self.integral = 0.0

    def act(self, observation):
        error = observation[0]
        command = 4 * error + self.integral
        if abs(command) < 1:  # against windup
            self.integral += 0.8 * error
        return [min(max(command, -1.0), 1.0)]
