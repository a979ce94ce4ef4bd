#!/bin/bash
# Usage: start.sh browser|desktop. The template's service, which ends when any of its parts does.
set -eu
size=${SCREEN_SIZE:-1280x800}

if [ "$1" = browser ]; then
    # A lock that names another host, as after a fork and a restart, would keep Chromium out.
    rm -f ~/.config/space-browser/Singleton*
    exec chromium --headless --remote-debugging-port=9222 --user-data-dir="$HOME/.config/space-browser" \
        --window-size="${size/x/,}" about:blank
fi

rm -f /tmp/.X0-lock /tmp/.X11-unix/X0 ~/.config/chromium/Singleton*
Xtigervnc "$DISPLAY" -geometry "$size" -depth 24 -desktop "$HOSTNAME" -nolisten tcp -localhost \
    -rfbport 5900 -SecurityTypes None -AlwaysShared -AcceptSetDesktopSize=0 &
until xdotool getdisplaygeometry >/dev/null 2>&1; do
    kill -0 $!
    sleep 0.1
done
tint2 -c /opt/space/tint2rc &
# The viewer starts last, so an answer on its port means that all is up. It asks for its own
# origin, or a page in the desktop's browser could take the desktop over.
started=$(mktemp -u)
mkfifo "$started"
openbox --startup "sh -c 'echo >$started'" &
read -r <"$started"
rm "$started"
websockify --web /usr/share/novnc --auth-plugin ExpectOrigin --auth-source http://localhost:6080 \
    127.0.0.1:6080 127.0.0.1:5900 &
wait -n
