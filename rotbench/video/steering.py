"""Steer for the frames of one video: it follows the roll, and seldom asks the probe."""

from rotbench.detections import Detections
from rotbench.geometry import normalise, signed
from rotbench.methods.method import Method, Result
from rotbench.methods.steer.method import Steer
from rotbench.methods.steer.planning import ViewPlan, choose_views
from rotbench.methods.steer.scene import Scene
from rotbench.methods.views import Views
from rotbench.video.handover import Handover
from rotbench.video.roll import Shot
from rotbench.video.turns import TurnTracker


class TrackingSteer(Method):
    """Holds all that one stream remembers, so that `steer` itself can be shared."""

    def __init__(self, steer: Steer) -> None:
        self.steer, self.name, self.uses = steer, steer.name, steer.uses
        self.probes = 0
        self._turns = TurnTracker()
        self._shot: Shot | None = None
        self._handover = Handover(steer.constants.quarter_within)

    def follow(self, views: Views) -> None:
        """Go on to this frame. Nothing here depends on what the detector finds."""
        if views.known_angle is not None:
            self._turns, self._shot = TurnTracker(), None
            self._handover.follow(views.known_angle)
            return
        turn = self._turns.follow(views.pixels)
        if turn.kind == "cut":
            self._shot = Shot()
            self._handover.reset()
        if self._shot is None:
            return
        if turn.kind != "blank":
            self._shot.follow(turn, lambda: self._ask_probe(views))
        if self._shot.is_sure:
            self._handover.follow(self._shot.angle)
        else:
            self._handover.reset()

    def run(self, views: Views) -> Result:
        self.follow(views)

        def run_plan(plan: ViewPlan) -> Detections:
            return self.steer.run_plan(plan, views, tiled=False)

        if views.known_angle is not None:
            return Result(self._handover.detect(run_plan), normalise(views.known_angle))
        if self._shot is None:
            # Every frame so far was blank.
            return Result(views.detect_at(0))
        if scene := self._shot.scene_without_roll:
            return self.steer.run_in(scene, views)
        if self._shot.is_sure:
            found, angle = self._handover.detect(run_plan), self._shot.angle
        else:
            plan = choose_views(self._shot.probabilities, self.steer.constants)
            found, angle = run_plan(plan), plan.angle
        is_level = abs(signed(angle)) <= self.steer.constants.level_within
        return Result(found, angle, "level" if is_level else "rolled")

    def _ask_probe(self, views: Views) -> Scene:
        self.probes += 1
        return self.steer.scene_of(views)


class Follower(Method):
    """Takes the same stream through a frame, and detects nothing."""

    def __init__(self, steer: TrackingSteer) -> None:
        self.steer, self.uses = steer, steer.uses

    def run(self, views: Views) -> Detections:
        self.steer.follow(views)
        return Detections()
