// The rules of a network policy, as text and compared with each other.
import type { Destination } from "../types";

const WEB_PORTS = [80, 443];
const IPV4 = /^\d+(\.\d+){3}$/;

function targetOf({ domain, wildcard_domain, ip, cidr, profile }: Destination): string {
  return domain ?? wildcard_domain ?? ip ?? cidr ?? profile ?? "–";
}

function limitOf({ access, methods, paths, push }: Destination): string {
  const pushes = push && `push ${push.repository}${push.refs ? `:${push.refs.join(",")}` : ""}`;
  return [access, methods?.join(","), paths?.join(","), pushes].filter(Boolean).join(" ");
}

export function isLimited(rule: Destination): boolean {
  return limitOf(rule) !== "";
}

export function describe(rule: Destination): string {
  const host = targetOf(rule);
  const ports = rule.ports?.join(",");
  const place = ports ? `${host.includes(":") ? `[${host}]` : host}:${ports}` : host;
  return `${place} ${limitOf(rule)}`.trim();
}

/** What `space create --allow` takes: a profile, or HOST[:PORT][/PATH]. The server checks it. */
export function parseRule(text: string): Destination {
  if (text.includes("://")) throw new Error(`“${text}” is a URL: give only its host`);
  if (/^[\w-]+(:[a-z]+)?$/.test(text)) return { profile: text };
  if (/^[\da-f]*:[\da-f]*:[\da-f:.]*(\/\d+)?$/i.test(text))
    return text.includes("/") ? { cidr: text } : { ip: text };
  const [, bracketed, plain, port, path] =
    /^(?:\[(.+)\]|([\d.]+\/\d+|[^:/]+))(?::(\d+))?(\/.*)?$/.exec(text) ?? [];
  const host = bracketed ?? plain;
  if (!host) throw new Error(`“${text}” is not HOST[:PORT][/PATH]`);
  const rest = {
    ports: port ? [Number(port)] : undefined,
    paths: path ? [`${path.replace(/\/(\*\*)?$/, "")}/**`] : undefined,
  };
  if (host.includes("/")) return { cidr: host, ...rest };
  if (bracketed || IPV4.test(host)) return { ip: host, ...rest };
  return host.startsWith("*.") ? { wildcard_domain: host, ...rest } : { domain: host, ...rest };
}

/** What `--allow-push` takes: HOST[:PORT]/REPOSITORY[:REF,…]. */
export function parsePush(text: string): Destination {
  const [, host, repository, refs] = /^([^/]+)\/([^/:][^:]*)(?::(.+))?$/.exec(text) ?? [];
  if (!host || !repository) throw new Error(`“${text}” is not HOST/REPOSITORY[:BRANCH]`);
  return { ...parseRule(host), push: { repository, refs: refs?.split(",") } };
}

export function hostMatches(pattern: string, host: string): boolean {
  return pattern === host || (pattern.startsWith("*.") && host.endsWith(pattern.slice(1)));
}

/** Guests have only IPv4. */
function inRange(cidr: string, ip: string): boolean {
  const [base = "", length] = cidr.split("/");
  const network = (address: string) =>
    Math.floor(
      address.split(".").reduce((sum, byte) => sum * 256 + Number(byte), 0) /
        2 ** (32 - Number(length)),
    );
  return network(base) === network(ip);
}

export function coversHost(rule: Destination, other: Destination): boolean {
  if (rule.cidr && other.ip) return inRange(rule.cidr, other.ip);
  return hostMatches(targetOf(rule), targetOf(other));
}

function coversPorts(rule: Destination, other: Destination): boolean {
  const ports = rule.ports ?? (rule.ip || rule.cidr ? undefined : WEB_PORTS);
  // A denied look-up has no port, and any port of the name lets it pass.
  return !ports || !other.ports || other.ports.every((port) => ports.includes(port));
}

/** As in a policy: `*` is any part of a segment, and a segment `**` any number of segments. */
function matchesPath(pattern: string, path: string): boolean {
  const source = pattern
    .replace(/[^\w/*]/g, "\\$&")
    .replace(/\/\*\*|\*/g, (stars) => (stars === "*" ? "[^/]*" : "(/.*)?"));
  return new RegExp(`^${source}$`).test(path);
}

function coversRequests(rule: Destination, other: Destination): boolean {
  if (!isLimited(rule) || !isLimited(other) || limitOf(rule) === limitOf(other)) return true;
  const { access, methods, paths, push } = rule;
  if (push || (access === "read" && other.access !== "read")) return false;
  return (
    (!methods || (other.methods?.every((method) => methods.includes(method)) ?? false)) &&
    (!paths || (other.paths?.every((path) => paths.some((one) => matchesPath(one, path))) ?? false))
  );
}

/** Whether `rule` lets pass what `remedy` was proposed for. Only buttons and notes depend on it. */
export function covers(rule: Destination, remedy: Destination): boolean {
  return coversHost(rule, remedy) && coversPorts(rule, remedy) && coversRequests(rule, remedy);
}
