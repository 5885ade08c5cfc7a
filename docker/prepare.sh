#!/bin/sh
# Leaves a bundle in /model and an API key in /secrets. A run that was stopped resumes; a finished one is only exported.
set -eu

if [ ! -s /secrets/api-key ]; then
    (umask 077 && python -c "import secrets; print(secrets.token_urlsafe(24))" >/secrets/api-key)
fi

# Stops here if the folder cannot be read, which must not pass for an empty one.
contents=$(ls /data)

rm -f /model/example.json

if [ -f /data/manifest.json ]; then
    echo "Using the bundle in the data folder."
    cp /data/*.onnx /data/manifest.json /model/
elif [ -n "$contents" ]; then
    # The options are several words, and none is a file pattern.
    set -f
    # shellcheck disable=SC2086
    plr train "/data/${PLR_ANNOTATIONS:-annotations.json}" --features /data/features --out /model --runs /runs/own \
        ${PLR_TRAIN_OPTIONS:-}
else
    plr demo --out /runs/demo
    cp /runs/demo/model/*.onnx /runs/demo/model/*.json /model/
fi
