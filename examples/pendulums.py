"""Thousands of envs in torch, in rsl_rl's form. From this folder: rlrun env=pendulums:Pendulums env.num_envs=1024"""

import torch


class Pendulums:
    """Gymnasium's Pendulum. With `noise`, the policy's sensors are poor, and only the group `critic` is exact."""

    num_actions, max_episode_length = 1, 200

    def __init__(self, num_envs: int, noise: float = 0.0, device: str = "cpu") -> None:
        self.num_envs, self.noise, self.device, self.cfg = num_envs, noise, device, {}
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=device)
        self.angle, self.speed = self._starts()

    def get_observations(self) -> dict[str, torch.Tensor]:
        exact = torch.stack([self.angle.cos(), self.angle.sin(), self.speed], 1)
        if not self.noise:
            return {"policy": exact}
        return {"policy": exact + self.noise * torch.randn_like(exact), "critic": exact}

    def step(self, actions: torch.Tensor) -> tuple[dict[str, torch.Tensor], torch.Tensor, torch.Tensor, dict]:
        torque, tilt = 2 * actions[:, 0].clamp(-1, 1), (self.angle + torch.pi) % (2 * torch.pi) - torch.pi
        reward = -(tilt**2 + 0.1 * self.speed**2 + 0.001 * torque**2)
        self.speed = (self.speed + 0.05 * (15 * self.angle.sin() + 3 * torque)).clamp(-8, 8)
        self.angle = self.angle + 0.05 * self.speed
        self.episode_length_buf += 1

        done = self.episode_length_buf >= self.max_episode_length
        extras = {"time_outs": done, "final_obs": self.get_observations(), "log": {"upright": tilt.abs() < 0.2}}
        angle, speed = self._starts()
        self.angle, self.speed = angle.where(done, self.angle), speed.where(done, self.speed)
        self.episode_length_buf[done] = 0
        return self.get_observations(), reward, done, extras

    def _starts(self) -> tuple[torch.Tensor, torch.Tensor]:
        angle, speed = 2 * torch.rand(2, self.num_envs, device=self.device) - 1
        return torch.pi * angle, speed
