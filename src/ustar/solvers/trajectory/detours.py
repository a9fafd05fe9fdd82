"""Random first guesses, by which a search leaves one valley for another."""

import math

import numpy as np

from ustar.models.arrays import Floats
from ustar.solvers.trajectory.plans import Guess, Plan
from ustar.solvers.trajectory.transcription import Transcription


def rerouted(loose: Plan, state_scale: Floats, random: np.random.Generator) -> Guess:
    """A wide bend in the path that ignores obstacles, on the scale of that path's own length."""
    agents, share = loose.model.agents, np.linspace(0, 1, len(loose.x))[:, None]
    scale = np.tile(state_scale, agents)
    direction = random.standard_normal(len(scale)) * np.repeat(random.permutation(agents) < 2, len(scale) // agents)
    width = max((np.ptp(loose.x, axis=0) / scale).max(), 2) * random.uniform(0.15, 1) ** 1.5
    bend = np.sin(np.pi * share ** random.uniform(0.4, 1.2)) ** 0.7 * (share < 1)
    return loose.guess._replace(x=loose.x + bend * direction / np.abs(direction).max() * width * scale)


def shaken(transcription: Transcription, guess: Guess, boldness: float, random: np.random.Generator) -> Guess:
    """A detour of some agents' states, or for bounded controls half the time a slow wave in them."""
    system, agents = transcription.system, transcription.model.agents
    share = np.linspace(0, 1, len(guess.x))[:, None]
    duration = guess.duration
    if system.free_duration:
        duration = duration * math.exp(random.normal(0, 0.5))
    moved = random.permutation(agents) < 2
    if np.isfinite(system.high - system.low).any() and random.random() < 0.5:
        size = guess.u.shape[1]
        wave = np.sin(2 * np.pi * (share[1:] * random.uniform(0, 4, size) + random.random(size)))
        u = guess.u * random.integers(2) + 2 * wave * np.outer(moved, system.control_scale).ravel()
        return Guess(guess.x, u.clip(*transcription.model.bounds), duration, follow=False)
    scale = np.outer(moved, system.state_scale[: guess.x.shape[1] // agents]).ravel()
    bumps = np.sin(np.pi * share ** random.uniform(0.5, 1) * [1, 2, 0.5]) * [1, 0.4, 2 * (random.random() < 0.3)]
    detour = bumps @ random.standard_normal((3, len(scale))) * scale * random.uniform(0.4, 1.2 * boldness)
    return Guess(guess.x + detour, guess.u, duration, follow=True)
