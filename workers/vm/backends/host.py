"""The `host` back end: the guest is an ordinary process of the user's, and only questions protect anything."""

from ....protocol.messages.calls import Invocation
from ..guest.files import claims_workspace
from ..guest.shell import SHELL
from .base import GUEST_CODE, MachineDriver, Program, Spec, guest_argv, may_write, own_python


class Host(MachineDriver):
    async def boot(self, spec: Spec, snapshot: str = "") -> None:
        with self.listen(spec) as listener, self.listen(spec, "proxy") as proxy:
            argv = guest_argv(own_python(), GUEST_CODE.parent, str(proxy.fileno()), "socket", str(listener.fileno()))
            self.start(spec, Program(argv, self.environment(spec)), listener.fileno(), proxy.fileno())

    def certificate_file(self, spec: Spec) -> str:
        return str(self.folder / f"{spec.epoch}.pem")

    def shell(self, spec: Spec) -> Program:
        return Program([SHELL, "-i"], self.environment(spec))

    def ask(self, spec: Spec, call: Invocation) -> str:
        if may_write(call):
            return "It can change things on this computer, with no sandbox around it."
        if not claims_workspace(spec.owner.workspace, call.arguments.get("path", "")):
            return "It reads a file outside the workspace."
        return ""
