#!/bin/bash
# run-app.sh APK JOB RESULT: run a job folder inside the installed debug app. ANDROID_SERIAL picks the device.
set -euo pipefail
apk=$1 job=$2 result=$3 app=mobilepack.harness

adb install -r "$apk"
trap 'adb shell run-as $app rm -rf files' EXIT
tar -chf - -C "$job" . | adb shell "run-as $app sh -c 'rm -rf files && mkdir -p files/job && tar -xof - -C files/job'"
adb shell am start -S -W -n $app/.app.MainActivity
until adb shell run-as $app test -e files/result/result.json; do
    if ((SECONDS > 600)) || ! adb shell pidof $app >/dev/null; then
        echo "The app gave no result. Look at its screen, and at: adb logcat -d -b crash" >&2
        exit 1
    fi
    sleep 1
done
mkdir -p "$result"
adb exec-out run-as $app tar -cf - -C files/result . | tar -xf - -C "$result"
