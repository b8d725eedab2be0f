"""A stack whose channel `chat` is a bot on a real Synapse, and Ada, who may write to it."""

import json

from perdure.protocol.store.channel_log import ChannelLog
from tests.rig import text_of, wait_for


def prompt_of(request):
    return text_of(next(message for message in reversed(request["messages"]) if message["role"] == "user"))


class Chat:
    def __init__(self, stack, synapse):
        self.stack = stack
        self.synapse = synapse
        self.ada = synapse.user("ada")
        self.bot = synapse.user("bot")
        self.room = self.ada.room_with(self.bot)
        self.token_file = stack.root / "token"
        self.token_file.write_text(self.bot.token)

    def configure(self, more="", **changed):
        table = {
            "kind": "matrix",
            "url": self.synapse.url,
            "token_file": str(self.token_file),
            "allow": [self.ada.id],
            "workspace": str(self.stack.workspace),
            "to": self.room,
        }
        lines = [f"{key} = {json.dumps(value)}" for key, value in (table | changed).items()]
        self.stack.configure("\n".join(["[channels.chat]", *lines, more]))

    def up(self, more="", **changed):
        """Returns once the channel knows where its history ends."""
        self.configure(more, **changed)
        self.stack.cli("up")
        wait_for(lambda: self.state().cursor, "the first sync")

    def state(self):
        return ChannelLog(self.stack.home, "chat").state()

    def health(self):
        (health,) = self.stack.json("channel", "list")
        return health

    def say(self, text, room=None, **relation):
        return self.ada.say(room or self.room, text, **relation)

    def wait_for(self, words, room=None):
        """The bot's first message that has them."""
        return self.ada.wait_for_message(room or self.room, self.bot, words)

    def ask(self, text, room=None, **relation):
        """The answer of a model that repeats its prompt."""
        self.say(text, room, **relation)
        return self.wait_for(f"Heard {text}", room)

    def messages(self, room=None):
        return self.ada.messages(room or self.room, self.bot)

    def texts(self, room=None):
        return [message["content"]["body"] for message in self.messages(room)]

    def sessions(self):
        return [folder.name for folder in self.stack.home.sessions.glob("[!.]*") if folder.is_dir()]

    def prompts(self):
        """Those of each session that has any, in order."""
        found = ([record["content"] for record in self.stack.records(name, "user")] for name in self.sessions())
        return sorted(filter(None, found))
