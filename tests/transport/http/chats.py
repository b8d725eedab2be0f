"""Clients of the OpenAI-compatible endpoint."""

from contextlib import closing

from tests.rig import says, text_of

from .web import unique

PATH = "/v1/chat/completions"


def messages(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def sent(web):
    """What the model was last shown, less its system prompt."""
    return [text_of(message) for message in web.model.requests[-1]["messages"][1:]]


class Chat:
    """Sends its whole history each time, through the official client."""

    def __init__(self, web, client):
        self.web, self.client, self.id = web, client, unique()

    def create(self, *texts, headers=None, model="perdure", **more):
        headers = {"X-OpenWebUI-Chat-Id": self.id, **(headers or {})}
        create = self.client.chat.completions.with_raw_response.create
        response = create(model=model, messages=messages(*texts), extra_headers=headers, **more)
        self.session = response.headers.get("X-Perdure-Session")
        return response.parse()

    def ask(self, *texts, answer=None, **more):
        if answer:
            self.web.model.script(says(answer))
        return self.create(*texts, **more).choices[0].message.content

    def records(self, kind):
        return self.web.stack.records(self.session, kind)


class WebChat:
    """Sends what Open WebUI does: a chat's id, and neither a key nor an SDK's headers."""

    def __init__(self, web):
        self.web, self.id = web, unique()

    def stream(self, *texts):
        stream = self.web.stream(PATH, {"messages": messages(*texts), "stream": True}, X_OpenWebUI_Chat_Id=self.id)
        self.session = stream.response.headers["X-Perdure-Session"]
        return stream

    def send(self, *texts, system=None, task=""):
        body = {"messages": [*[{"role": "system", "content": system}] * bool(system), *messages(*texts)]}
        return self.web.send(PATH, body, X_OpenWebUI_Chat_Id=self.id, X_OpenWebUI_Task=task)

    def request(self, *texts, **more):
        with closing(self.send(*texts, **more)) as connection:
            return self.web.response(connection)

    def ask(self, *texts, **more):
        response = self.request(*texts, **more)
        assert response.status == 200, response.body
        self.session = response.headers["X-Perdure-Session"]
        return response.json["choices"][0]["message"]["content"]

    def outcomes(self):
        return [end["outcome"] for end in self.web.stack.records(self.session, "end")]


def content(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def read_until(stream, text):
    chunks = []
    while text not in content(chunks):
        chunks.append(next(stream))
    return chunks
