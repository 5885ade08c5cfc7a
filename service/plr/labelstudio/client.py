"""Calls to the one Label Studio that the settings name. The token goes nowhere else."""

import json
import re
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any

import httpx

from plr.core.errors import InputError, UnavailableError, quoted
from plr.schemas.jobs import StudioTask
from plr.settings import Settings

# Uploads, local storage, and cloud storage that Label Studio passes through.
_MEDIA_PATHS = r"data/(upload|local-files)/|tasks/\d+/resolve/|storage-data/"


class LabelStudio(AbstractContextManager["LabelStudio"]):
    """Safe to call from several threads. A server that is down or busy raises `UnavailableError`."""

    def __init__(self, settings: Settings) -> None:
        url, self._token = settings.label_studio()
        self._most_bytes = settings.max_upload_mb * 2**20
        # A proxy from the environment would see the token. Its certificates still count.
        timeout, certificates = httpx.Timeout(60, connect=5), httpx.create_ssl_context()
        self._http = httpx.Client(base_url=url, timeout=timeout, verify=certificates, trust_env=False)
        # A personal access token is a JWT, which is traded for one that lasts five minutes.
        self._personal = self._token.count(".") == 2
        self._authorization = "" if self._personal else f"Token {self._token}"

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def check_token(self) -> None:
        self._json("GET", "api/current-user/whoami")

    def download(self, task: StudioTask, file: IO[bytes]) -> None:
        link = task.media
        if re.match("(s3|gs|azure-blob)://", link):
            link = f"tasks/{task.id}/resolve/?fileuri={urlsafe_b64encode(link.encode()).decode()}"
        elif link.startswith("upload/"):
            # So it names an upload that it keeps in a bucket, and serves like any other.
            link = f"data/{link}"
        # Cloud storage answers with a signed link. httpx sends no Authorization to another origin.
        with self._reply("GET", url := self._own_media(link), follow_redirects=url.path.endswith("/resolve/")) as reply:
            for chunk in reply.iter_bytes():
                if file.tell() + len(chunk) > self._most_bytes:
                    raise InputError("the video is over the limit for uploads; raise PLR_MAX_UPLOAD_MB")
                file.write(chunk)

    def push(self, task: StudioTask, prediction: dict[str, Any]) -> None:
        """Unless the task has this model's prediction already."""
        present = self._json("GET", "api/predictions", params={"task": task.id})
        if all(one["model_version"] != prediction["model_version"] for one in present):
            route = f"api/projects/{task.project}/import/predictions"
            # It answers 201 whether or not it took them.
            if self._json("POST", route, json=[prediction | {"task": task.id}]).get("created") != 1:
                raise InputError("Label Studio did not take the prediction; check that its label config is unchanged")

    def secure_webhook(self, project: int, url: str, header: str, value: str) -> bool:
        """Label Studio sends a backend's password with all but its webhooks -> whether the webhook exists yet"""
        listed = self._json("GET", "api/webhooks/", params={"project": project})
        # A proxy may have changed the scheme.
        hooks = [hook for hook in listed if hook["url"].partition("://")[2] == url.partition("://")[2]]
        for hook in hooks:
            if (headers := hook.get("headers") or {}).get(header) != value:
                self._json("PATCH", f"api/webhooks/{hook['id']}/", json={"headers": headers | {header: value}})
        return bool(hooks)

    def _own_media(self, link: str) -> httpx.URL:
        base = self._http.base_url
        with suppress(httpx.InvalidURL):
            # Behind a path prefix, a link may come with it or without.
            url = base.join(link.removeprefix(base.path).removeprefix("/") if not link.startswith("//") else link)
            inside = (url.scheme, url.host, url.port, url.userinfo) == (base.scheme, base.host, base.port, b"")
            is_media = ".." not in url.path.split("/") and re.match(f"{re.escape(base.path)}({_MEDIA_PATHS})", url.path)
            if inside and is_media:
                return url
        raise InputError(
            f"the video is at {quoted([link.partition('?')[0]])}, and plr fetches only from Label Studio's own "
            "storage; upload it there, or add it as local or cloud storage"
        )

    def _json(self, method: str, route: str, **parts: Any) -> Any:
        with self._reply(method, route, **parts) as reply:
            return _parse_reply(reply)

    @contextmanager
    def _reply(self, method: str, url: str | httpx.URL, **parts: Any) -> Iterator[httpx.Response]:
        try:
            for renew in (not self._authorization, True):
                if renew and self._personal:
                    traded = _check_status(self._http.post("api/token/refresh/", json={"refresh": self._token}))
                    self._authorization = f"Bearer {_parse_reply(traded).get('access')}"
                with self._http.stream(method, url, headers={"Authorization": self._authorization}, **parts) as reply:
                    if reply.status_code != 401 or renew:
                        yield _check_status(reply)
                        return
        except httpx.HTTPError as error:
            if error.request.url.netloc != self._http.base_url.netloc:
                raise InputError(f"the storage at {error.request.url.host} does not answer; let plr reach it") from None
            raise UnavailableError(
                f"Label Studio does not answer at {self._http.base_url} ({type(error).__name__}); "
                "start it, or check PLR_LABEL_STUDIO_URL"
            ) from None


def _parse_reply(reply: httpx.Response) -> Any:
    try:
        return json.loads(reply.read())
    except ValueError:
        raise UnavailableError("what answered is not Label Studio; check PLR_LABEL_STUDIO_URL") from None


def _check_status(reply: httpx.Response) -> httpx.Response:
    if (status := reply.status_code) in (429, 502, 503, 504):
        raise UnavailableError(f"Label Studio answered {status}; see its log")
    if status == 401:
        raise UnavailableError(
            "Label Studio refuses PLR_LABEL_STUDIO_TOKEN; make a personal access token under Account & Settings, "
            "or allow legacy tokens"
        )
    if not reply.is_success:
        raise InputError(f"Label Studio answered {status} for {reply.url.path}; check that it is still there")
    return reply
