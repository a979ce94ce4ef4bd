"""testcontainers serves a file from the image that is named, and asks for it from both sides."""

import sys
import urllib.request

from testcontainers.core.container import DockerContainer
from testcontainers.core.network import Network
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

image = sys.argv[1]
with Network() as network:
    server = (
        DockerContainer(image, command="sh -c 'httpd -p 80 -h /tmp; echo ready; sleep 1000'")
        .with_copy_into_container(b"sum=42", "/tmp/index.html")
        .with_exposed_ports(80)
        .with_network(network)
        .with_network_aliases("web")
        .waiting_for(LogMessageWaitStrategy("ready"))
    )
    with server, DockerContainer(image, command="sleep 1000").with_network(network) as peer:
        url = f"http://{server.get_container_host_ip()}:{server.get_exposed_port(80)}/"
        outside = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()
        assert peer.exec("wget -qO- http://web/").output == outside
        print(outside.decode())
