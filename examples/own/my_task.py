from statewise.envs.token_tasks import TokenTask


class Largest(TokenTask):
    def prompt(self, rng):
        return rng.integers(self.symbols, size=rng.integers(1, self.length + 1))

    def reward(self, prompt, answer):
        return float(answer == [max(prompt)])
