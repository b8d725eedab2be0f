// What the console's modules share, beside the `api` namespace that `make lint-console` derives from the server.

type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = { [listener: `on${string}`]: (event: never) => unknown } | Record<string, unknown>;
/** The element that `h("input.wide")` makes. */
type Tagged<Spec extends string> = (Spec extends `${infer Tag}.${string}` ? Tag : Spec) extends infer Tag
  ? Tag extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Tag]
    : HTMLElement
  : never;

type Tone = "good" | "live" | "warn" | "bad" | "idle";
type State = [tone: Tone, words: string];

/** What a view is given. `id` is the part of the address after its name, and `signal` aborts when it is left. */
interface Visit {
  id: string;
  query: URLSearchParams;
  stack: import("./lib/stack.js").Stack;
  outbox: import("./lib/outbox.js").Outbox;
  signal: AbortSignal;
}

/** A message on its way. All that decides its effect is fixed here, so that sending it again can have no other. */
interface Outgoing {
  key: string;
  session: string; // "" for a new one
  content: string;
  images: string[];
  run?: string; // of the turn that it steers
  until?: string;
  create?: { key: string; workspace: string; model: string };
  trouble?: string; // why it is no longer being tried
  isRefused?: boolean; // and so has certainly had no effect
}

// The events of a session, which differ a little from its records.
type ShownCall = api.Call & { subject: string };
type Shown<R> = (R extends api.Reply | api.Check
  ? Omit<R, "calls"> & { calls: ShownCall[] }
  : R extends api.User | api.Steer
    ? Omit<R, "files"> & { files?: string[] }
    : R) & { display: api.Display; meter?: api.Meter };
type Said = { text: string; lane: "text" | "thought"; anew: boolean; display: api.Display };
type Printed = { reply: number; index: number; text: string; pending: string };
type Ended = api.Outcome & { turn: number; time: number; census: string; meter?: api.Meter; display: api.Display };
type SessionEvent =
  | { name: "said"; data: Said }
  | { name: "output"; data: Printed }
  | { name: "record"; data: Shown<api.AnyRecord> }
  | { name: "ended"; data: Ended };
