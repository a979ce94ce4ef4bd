// Who is signed in. The token lasts as long as the tab, and open tabs hand it to new ones. It is
// kept out of localStorage, which would leave it to whatever serves this address next.

const ROLES = ["viewer", "member", "admin", "operator"] as const;
const HANDOVER_WAIT_MS = 500;

export interface Session {
  token: string;
  role: (typeof ROLES)[number];
}

/** Set in a tab whose session has ended, so that it does not go on under another tab's. */
const ENDED = "ended";

const tabs = new BroadcastChannel("session");

export function session(): Session | null {
  return JSON.parse(sessionStorage.getItem("session") ?? "null") as Session | null;
}

export function may(role: Session["role"]): boolean {
  return ROLES.indexOf(session()?.role ?? "viewer") >= ROLES.indexOf(role);
}

export function keepSession(begun: Session): void {
  sessionStorage.setItem("session", JSON.stringify(begun));
}

export function dropSession(): void {
  sessionStorage.clear();
  sessionStorage.setItem(ENDED, "true");
  location.reload();
}

/** Takes the session of another tab, if there is one and `check` accepts it. */
export async function borrowSession(check: (offer: Session) => Promise<unknown>): Promise<void> {
  if (sessionStorage.getItem(ENDED)) return;
  const asker = new BroadcastChannel("session");
  const offer = await new Promise<Session | null>((resolve) => {
    asker.onmessage = ({ data }: MessageEvent<Session | null>) => {
      if (data) resolve(data);
    };
    asker.postMessage(null);
    setTimeout(resolve, HANDOVER_WAIT_MS, null);
  });
  asker.close();
  if (offer) await check(offer).then(() => keepSession(offer), console.info);
}

/** Signing out is for the whole browser: `end` runs in each tab that has a session. */
export function signOutEverywhere(end: () => Promise<void>): () => Promise<void> {
  const channel = new BroadcastChannel("sign-out");
  channel.onmessage = () => void end();
  return () => {
    channel.postMessage(null);
    return end();
  };
}

tabs.onmessage = ({ data }) => {
  if (data === null && session()) tabs.postMessage(session());
};
