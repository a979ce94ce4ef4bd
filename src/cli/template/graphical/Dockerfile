# The templates `browser` and `desktop`. `space template` fills in the files of this folder.
ARG BASE=seed
ARG KIND

FROM $BASE AS browser
USER root
ARG KIND
COPY --chmod=755 <<"END" /opt/space/install.sh
@install.sh@
END
RUN /opt/space/install.sh $KIND
COPY --chmod=755 <<"END" /opt/space/start.sh
@start.sh@
END
# Debian's launcher reads this. Chromium's own calls home would only fill the log with denials; two
# of them cannot be turned off, and go to a closed port.
COPY <<"END" /etc/chromium.d/space
export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-first-run --no-default-browser-check --disable-gpu \
    --disable-background-networking --disable-component-update --disable-sync --password-store=basic \
    --disable-features=AutofillServerCommunication,NetworkTimeServiceQuerying,OptimizationHints \
    --gaia-url=http://127.0.0.1:1 --component-updater=url-source=http://127.0.0.1:1"
END
USER user
WORKDIR /home/user

FROM browser AS desktop
USER root
COPY <<"END" /usr/share/novnc/index.html
<!DOCTYPE html>
<title>Desktop</title>
<meta http-equiv="refresh" content="0; url=vnc.html?autoconnect=true&amp;reconnect=true&amp;resize=scale">
END
COPY <<"END" /opt/space/tint2rc
panel_items = LTC
panel_size = 100% 32
launcher_icon_size = 24
launcher_padding = 6 4 8
launcher_item_app = chromium.desktop
launcher_item_app = debian-xterm.desktop
task_maximum_size = 200 32
task_font_color = #ffffff 100
clock_font_color = #ffffff 100
time1_format = %H:%M
END
ENV DISPLAY=:0
USER user

FROM $KIND
