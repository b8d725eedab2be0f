"""Every setting, with its type, default and meaning. The reference in docs/ is generated from this file."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ..errors import Problem

Approval = Literal["allow", "auto", "ask"]
Backend = Literal["host", "auto", "sandbox", "qemu"]
Provider = Literal["openai", "anthropic", "local"]
Api = Literal["chat", "responses"]
ChannelKind = Literal["matrix", "telegram", "apprise"]

# Loosest first.
APPROVALS: tuple[Approval, ...] = ("allow", "auto", "ask")
BACKENDS: tuple[Backend, ...] = ("host", "auto", "sandbox", "qemu")


def _text(description: str) -> Meta:
    return Meta(description=description)


def _secret(description: str) -> Meta:
    return Meta(description=description, extra={"secret": True})


def _path(description: str) -> Meta:
    return Meta(description=description, extra={"path": True})


def _positive(description: str) -> Meta:
    return Meta(description=description, extra={"above": 0})


def _checked(description: str, each: Literal["rule", "host"]) -> Meta:
    return Meta(description=description, extra={"each": each})


class Section(Struct, frozen=True):
    pass


class Model(Section, frozen=True):
    provider: Annotated[Provider, _text("`openai` is any compatible server; `local` is a supervised one.")] = "local"
    base_url: Annotated[str, _text("Ends in `/v1`; `unix:///path` names a socket.")] = ""
    name: Annotated[str, _text("The model, as its server calls it.")] = ""
    api_key: Annotated[str, _secret("The key itself.")] = ""
    api_key_file: Annotated[str, _path("A file that holds the key; read again when the key is refused.")] = ""
    api_key_command: Annotated[str, _text("A shell command that prints the key; likewise.")] = ""
    context_tokens: Annotated[int, _text("The window. 0 asks the server, and stays under a dearer price tier.")] = 0
    probe: Annotated[bool, _text("Whether the server may be asked for anything but completions.")] = True
    max_output_tokens: Annotated[int, _text("The longest reply. 0 leaves it to the provider.")] = 0
    thinking_tokens: Annotated[int, _text("The budget for thinking of a Claude before 5. 0 asks for none.")] = 0
    silence_s: Annotated[float, _positive("How long the server may send no byte.")] = 300.0
    stall_s: Annotated[float, _positive("How long it may send keep-alives and nothing else.")] = 900.0
    input_usd: Annotated[float | None, _text("The price of a million input tokens, in place of the known one.")] = None
    output_usd: Annotated[float | None, _text("The price of a million output tokens.")] = None
    cached_usd: Annotated[float | None, _text("The price of a million tokens read from the cache.")] = None
    lean: Annotated[bool, _text("Give new sessions a short prompt and few tools, for a very small model.")] = False
    fallback: Annotated[tuple[str, ...], _text("Names under `[models]` to try in turn when this one fails.")] = ()
    api: Annotated[Api, _text("Which of OpenAI's formats. At OpenAI itself the default is `responses`.")] = "chat"
    effort: Annotated[str, _text("Reasoning effort, such as `low` or `high`. Empty leaves it to the provider.")] = ""
    headers: Annotated[dict[str, str], _secret("More headers for every request.")] = {}
    body: Annotated[dict[str, Any], _text("More fields for every request's body.")] = {}

    @property
    def key_source(self) -> str | None:
        """The setting that gives the key."""
        return next((name for name in ("api_key", "api_key_file", "api_key_command") if getattr(self, name)), None)

    @property
    def has_key(self) -> bool:
        """A header may be one."""
        return bool(self.key_source or self.headers)


class Local(Section, frozen=True):
    path: Annotated[str, _path("A GGUF file to serve, in place of a download.")] = ""
    repository: Annotated[str, _text("The Hugging Face repository of the model.")] = "Qwen/Qwen3-4B-GGUF"
    file: Annotated[str, _text("The GGUF file in it.")] = "Qwen3-4B-Q4_K_M.gguf"
    args: Annotated[tuple[str, ...], _text("More arguments for `llama-server`.")] = ()


class Machine(Section, frozen=True):
    backend: Annotated[Backend, _text("`auto` is `sandbox` where bubblewrap works, otherwise `host`.")] = "auto"
    desktop: Annotated[bool, _text("Offer the screen tools.")] = False
    network: Annotated[bool, _text("Give a sandbox or VM the whole network.")] = False
    read_paths: Annotated[tuple[str, ...], _path("More folders that a sandbox may read.")] = ()
    env: Annotated[tuple[str, ...], _text("More environment variables that commands may see, by name.")] = ()
    idle_s: Annotated[float, _positive("A machine or MCP server with no call for this long is stopped.")] = 900.0
    max_running: Annotated[int, _positive("Machines at once; the longest idle one makes room.")] = 32
    memory_mb: Annotated[int, _positive("Memory of a VM, and of each process in a sandbox.")] = 4096
    processes: Annotated[int, _positive("Processes in a sandbox or VM.")] = 1024
    allow_hosts: Annotated[
        tuple[str, ...],
        _checked("What `fetch`, and a machine without `network`, may reach: `host`, `*.domain`, `host:port`.", "host"),
    ] = ()


class Secret(Section, frozen=True):
    file: Annotated[str, _path("A file that holds it.")] = ""
    command: Annotated[str, _text("A shell command that prints it.")] = ""
    value: Annotated[str, _secret("The secret itself.")] = ""
    hosts: Annotated[tuple[str, ...], _checked("The only hosts that are sent it, and only over HTTPS.", "host")] = ()


class Filled(Struct, frozen=True):
    """What came of each `${VAR}` in a server's settings."""

    written: dict[str, Any] = {}  # the settings that have one, as they were written, which is how they are shown
    secrets: dict[str, str] = {}  # the variables that must be masked, with their values
    problem: Problem | None = None  # one could not be filled in, and that alone is why the server is `disabled`


class Server(Section, frozen=True):
    command: Annotated[str, _path("The program of an MCP server on stdio.")] = ""
    args: Annotated[tuple[str, ...], _text("Its arguments.")] = ()
    env: Annotated[dict[str, str], _secret("Its environment, beyond the allowed variables.")] = {}
    url: Annotated[str, _text("The address of an MCP server on streamable HTTP.")] = ""
    headers: Annotated[dict[str, str], _secret("Headers to send it.")] = {}
    start_s: Annotated[float, _positive("How long it may take to start and list its tools.")] = 15.0
    call_s: Annotated[float, _positive("How long a call may take.")] = 600.0
    cwd: Annotated[str, _path("The folder that its program starts in. If empty, the home.")] = ""
    disabled: Annotated[bool, _text("Keep these settings, and offer none of its tools.")] = False
    client_id: Annotated[str, _text("For `mcp login`, where a client has to be registered by hand.")] = ""
    client_secret: Annotated[str, _secret("That client's secret, if it has one.")] = ""
    scopes: Annotated[tuple[str, ...], _text("What a login asks for. If empty, what the server suggests.")] = ()
    login_port: Annotated[
        int, Meta(description="The port on 127.0.0.1 that a login returns to. 0 picks one.", extra={"most": 65535})
    ] = 0
    filled: Filled = Filled()  # no setting, and so it has no description

    @property
    def takes_login(self) -> bool:
        return bool(self.url) and "authorization" not in map(str.lower, self.headers)


class Tools(Section, frozen=True):
    approval: Annotated[
        Approval,
        _text(
            "Where no rule decides: `ask` asks before all that acts or reads, `allow` never, `auto` by the back end."
        ),
    ] = "auto"
    question_s: Annotated[float, _positive("How long a permission question stays open.")] = 600.0
    unattended_s: Annotated[float, _positive("Likewise, in a turn that began detached.")] = 7 * 86400.0
    snapshots: Annotated[bool, _text("Keep what each turn changed, for `sessions diff` and `undo`.")] = True
    deny: Annotated[tuple[str, ...], _checked("Rules for calls that never run.", "rule")] = ()
    ask: Annotated[tuple[str, ...], _checked("Rules for calls that a person must allow, in any mode.", "rule")] = ()
    allow: Annotated[tuple[str, ...], _checked("Rules for calls that need no permission.", "rule")] = ()


class Limits(Section, frozen=True):
    max_rounds: Annotated[int, _positive("Rounds in a turn.")] = 200
    max_repeats: Annotated[int, _text("Times in a row for the same calls with the same results. 0 for no limit.")] = 8
    max_retries: Annotated[int, _text("Retries of one request on one model.")] = 5
    max_turns: Annotated[int, _positive("Turns running at once; more are refused. Parked ones do not count.")] = 2000
    max_line_bytes: Annotated[int, _positive("Bytes in an ACP line.")] = 32 * 1024 * 1024
    session_tokens: Annotated[int, _text("Input plus output tokens in a session. 0 for no limit.")] = 0
    session_usd: Annotated[float, _text("Dollars in a session. 0 for no limit.")] = 0.0
    day_tokens: Annotated[int, _text("Input plus output tokens in a UTC day. 0 for no limit.")] = 0
    day_usd: Annotated[float, _text("Dollars in a UTC day. 0 for no limit.")] = 0.0
    patience_s: Annotated[float, _text("How long a turn waits out an outage. 0 fails after `max_retries`.")] = 21600.0
    parallel: Annotated[int, _positive("Reads and delegates of one reply that may run side by side.")] = 4


class Routines(Section, frozen=True):
    max_tokens: Annotated[int, _text("Tokens in a run, unless its routine says. 0 for no limit.")] = 5_000_000
    day_tokens: Annotated[int, _text("Likewise, in one routine's runs of a UTC day.")] = 25_000_000
    day_runs: Annotated[int, _text("Likewise, how many runs one routine begins in a UTC day.")] = 2000
    parallel: Annotated[int, _positive("Runs of one webhook that are open at once, unless its routine says.")] = 4
    keep_days: Annotated[float, _text("Delete runs, with their sessions, at this age. 0 keeps them all.")] = 0.0


class Channel(Section, frozen=True):
    kind: Annotated[ChannelKind | None, _text("`apprise` only sends, and needs the `apprise` extra.")] = None
    url: Annotated[str, _text("The Matrix homeserver, a Bot API other than Telegram's own, or an Apprise URL.")] = ""
    token: Annotated[str, _secret("The bot's token.")] = ""
    token_file: Annotated[str, _path("A file that holds it, or the Apprise URL; read again after a failure.")] = ""
    allow: Annotated[tuple[str, ...], _text("The ids of the users who are heard. If empty, nobody is.")] = ()
    workspace: Annotated[str, _path("The workspace of its chats. If empty, a folder in the home.")] = ""
    to: Annotated[str, _text("The id of the room or chat that gets reports.")] = ""
    alerts: Annotated[bool, _text("Also report a dying worker, a spent budget and a routine that stops.")] = False

    @property
    def hears(self) -> bool:
        return self.kind != "apprise"


class Memory(Section, frozen=True):
    scope: Annotated[Literal["profile", "workspace"], _text("What facts and `recall` reach across.")] = "profile"
    embeddings: Annotated[
        Literal["auto", "on", "off"],
        _text("Rank by meaning too, with the `embeddings` extra. `auto` begins at 200 messages."),
    ] = "auto"
    model_path: Annotated[str, _path("A folder with the embedding model, in place of a download.")] = ""


class Honcho(Section, frozen=True):
    base_url: Annotated[str, _text("A Honcho server to mirror finished turns to. Needs the `honcho` extra.")] = ""
    api_key: Annotated[str, _secret("Its key.")] = ""
    workspace: Annotated[str, _text("The Honcho workspace.")] = "perdure"


class Http(Section, frozen=True):
    port: Annotated[int, Meta(description="The port on 127.0.0.1. 0 turns HTTP off.", extra={"most": 65535})] = 0
    token: Annotated[str, _secret("The bearer token. If empty, one is generated into a 0600 file.")] = ""
    workspace: Annotated[str, _path("The workspace of HTTP sessions. If empty, each gets a fresh one.")] = ""
    hosts: Annotated[tuple[str, ...], _text("Host names to accept besides loopback's, as a proxy sends them.")] = ()
    max_body_bytes: Annotated[int, _positive("Bytes in a request's body.")] = 32 * 1024 * 1024
    max_connections: Annotated[int, _positive("Connections at once.")] = 1024
    workspace_roots: Annotated[tuple[str, ...], _path("Folders in which a client may name a workspace.")] = ()
    public_url: Annotated[str, _text("The console's address in a channel's links, if a proxy serves it.")] = ""


class Supervisor(Section, frozen=True):
    hang_s: Annotated[float, _positive("A worker or guest that is silent for this long is killed.")] = 10.0
    idle_s: Annotated[float, _positive("A stack that a client started exits after this long unused.")] = 600.0


class Logs(Section, frozen=True):
    max_bytes: Annotated[int, _positive("The size at which the log of the workers is rotated.")] = 10 * 1024 * 1024
    keep: Annotated[int, _positive("Rotated files to keep.")] = 5


class Traces(Section, frozen=True):
    endpoint: Annotated[str, _text("An OTLP/HTTP collector for the spans of turns. Needs the `traces` extra.")] = ""
    headers: Annotated[dict[str, str], _secret("Headers to send it.")] = {}


class Settings(Section, frozen=True):
    model: Model = Model()
    models: dict[str, Model] = {}
    local: Local = Local()
    machine: Machine = Machine()
    mcp: dict[str, Server] = {}
    tools: Tools = Tools()
    limits: Limits = Limits()
    memory: Memory = Memory()
    honcho: Honcho = Honcho()
    http: Http = Http()
    supervisor: Supervisor = Supervisor()
    logs: Logs = Logs()
    secrets: dict[str, Secret] = {}
    routines: Routines = Routines()
    channels: dict[str, Channel] = {}
    traces: Traces = Traces()
