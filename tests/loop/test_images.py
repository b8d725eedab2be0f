"""Images on their way to a model: fitted, aged, and left out one at a time."""

import asyncio
from contextlib import suppress

import psutil
import pytest
from PIL import Image

from perdure.protocol.messages.loop import Picture
from perdure.protocol.session import records as r
from perdure.protocol.session.fold import fold
from perdure.protocol.session.history import IMAGE_TOKENS, MAX_SHOWN_IMAGES
from perdure.protocol.store.reader import Log
from perdure.workers.loop.model import images
from perdure.workers.loop.model.images import MAX_BYTES, MAX_SIDE
from tests.rig import Answer, Talk, calls, fails, says, wait_for
from tests.rig.pictures import noise, opened, picture, pictures_in, saved

GOOD = picture()


def fit(data):
    return asyncio.run(images.fit(data))


def png(data):
    return Picture("image/png", data)


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_an_image_within_the_limits_is_sent_as_it_is_under_its_true_type(format):
    data = picture(MAX_SIDE, 3, format=format)
    assert fit(data) == (Picture(f"image/{format.lower()}", data), "")


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture(40, 10, format="JPEG", exif=exif)


def animated():
    return picture(4, 4, format="GIF", save_all=True, append_images=[Image.new("RGB", (4, 4), "blue")])


@pytest.mark.parametrize(
    ("make", "format", "size"),
    [
        (lambda: picture(40, 9000), "PNG", (9, 2000)),
        (lambda: picture(1, 60_000), "PNG", (1, 2000)),
        (lambda: picture(4000, 3000, format="JPEG"), "JPEG", (2000, 1500)),
        (lambda: saved(Image.new("RGBA", (3000, 30), (255, 0, 0, 255))), "PNG", (2000, 20)),
        (lambda: saved(Image.new("RGBA", (3000, 30), (255, 0, 0, 200)), "WEBP"), "PNG", (2000, 20)),
        (lambda: picture(format="GIF"), "PNG", (2, 2)),
        (lambda: saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), "JPEG", (8, 8)),
        (turned, "JPEG", (10, 40)),
        (animated, "PNG", (4, 4)),
    ],
)
def test_an_image_that_some_provider_would_refuse_is_made_acceptable_and_stays_red(make, format, size):
    fitted = fit(make())
    image = opened(fitted.picture.data)
    assert (image.format, image.size, fitted.picture.mime) == (format, size, f"image/{format.lower()}")
    red, green, _ = image.convert("RGB").getpixel((0, 0))
    assert red > 240 and green < 80


def test_sixteen_bits_of_grey_stay_grey():
    assert opened(fit(saved(Image.new("I;16", (3000, 30), 0x8000))).picture.data).getpixel((0, 0)) == (128,) * 3


def test_a_heavy_image_is_shrunk_to_the_same_bytes_each_time_and_the_model_is_told():
    fitted = fit(data := noise(1600, 1600))
    assert len(fitted.picture.data) <= MAX_BYTES and "from 1600x1600 to" in fitted.note and fit(data) == fitted


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "damaged"),
        (lambda: noise(50, 50)[:4000], "damaged"),
        (lambda: picture(format="BMP"), "no PNG"),
        (lambda: saved(Image.new("1", (9000, 9000))), "million pixels"),
        (lambda: saved(Image.new("1", (20_000, 20_000))), "million pixels"),
    ],
)
def test_a_damaged_or_enormous_image_is_refused_with_the_cause(make, cause):
    fitted = fit(make())
    assert fitted.picture is None and cause in fitted.note


def test_cancelling_a_turn_stops_the_decoding_of_its_images(talk):
    def scalers():
        with suppress(psutil.Error):
            children = psutil.Process(talk.stack.pids()["loop"]).children()
            return [child for child in children if "scale_image.py" in " ".join(child.cmdline())]

    talk.start("look", pictures=[png(saved(Image.new("1", (7900, 7900 - n)))) for n in range(16)])
    for scaler in wait_for(scalers):
        with suppress(psutil.NoSuchProcess):
            scaler.suspend()  # so that it cannot end by itself
    assert Talk(talk.stack, "other", talk.client).turn("look", pictures=[png(GOOD)]).text == "ok"
    talk.cancel()
    assert talk.finish().end.outcome == "cancelled" and wait_for(lambda: scalers() == [])


def test_a_bad_image_costs_only_itself_and_the_log_keeps_every_original(talk):
    tall = picture(40, 9000)
    talk.turn("look", pictures=[png(b"\x89PNG\r\n\x1a\nrubbish"), png(tall), png(GOOD)])
    scaled, good = pictures_in(talk.model.bodies[0])
    assert (opened(scaled).size, good) == ((9, 2000), GOOD)
    assert "damaged" in talk.records(r.Notice)[0].text and "damaged" in talk.model.last_text()
    assert Log(talk.stack.home, talk.session).blob(talk.records(r.User)[0].images[1].blob) == tall
    talk.stack.kill("loop")
    talk.turn("again")
    assert pictures_in(talk.model.bodies[1]) == [scaled, good] and not talk.records(r.Notice)


def test_an_image_that_the_provider_refuses_does_not_blind_the_session(talk):
    talk.model.script(fails(400, "Could not process image"), says("ok"))
    talk.turn("look", pictures=[png(picture(colour="blue"))])
    assert "provider refused" in talk.model.last_text() and not pictures_in(talk.model.bodies[1])
    talk.stack.kill("loop")
    talk.turn("and this", pictures=[png(GOOD)])
    assert pictures_in(talk.model.bodies[2]) == [GOOD]


def test_a_users_images_age_out_as_a_tools_do(talk):
    sent = [picture(n + 1) for n in range(8)]
    for data in sent:
        talk.turn("look", pictures=[png(data)])
    assert [len(pictures_in(body)) for body in talk.model.bodies] == [1, 2, 3, 4, 5, 6, 3, 4]
    assert pictures_in(talk.model.bodies[-1]) == sent[-4:] and talk.model.bodies[-1].count(b"older image") == 4


def test_the_prompts_own_image_outlasts_the_screenshots_that_follow_it(talk):
    (talk.stack.workspace / "shot.png").write_bytes(picture(colour="blue"))
    reads = [calls("read_file", {"path": "shot.png", "offset": n}) for n in range(7)]
    talk.model.script(*reads, says("ok"))
    talk.turn("Make it look like this.", pictures=[png(GOOD)])
    shown = pictures_in(talk.model.bodies[-1])
    assert (shown[0], len(shown)) == (GOOD, 4)


def test_one_round_shows_no_more_than_a_request_may_hold(talk):
    (talk.stack.workspace / "shot.png").write_bytes(GOOD)
    reads = [(f"c{n}", "read_file", {"path": "shot.png"}) for n in range(MAX_SHOWN_IMAGES + 1)]
    talk.model.script(Answer(calls=reads), says("ok"))
    talk.turn("look", pictures=[png(picture(colour="blue"))])
    assert pictures_in(talk.model.bodies[-1]) == [GOOD] * MAX_SHOWN_IMAGES


def test_images_that_have_aged_take_no_room_in_the_context():
    many = [r.Image("0", "image/png")] * 16
    history = fold(r.User(seq=n, turn=n, content="", images=many) for n in range(1, 200)).history
    assert history.pictured == [199] and history.tokens < 20 * IMAGE_TOKENS
