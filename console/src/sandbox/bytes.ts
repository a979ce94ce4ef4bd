// A guest's paths and output are bytes, not text. Here a string with one character for each byte
// holds them, as atob and btoa have it.

export type Bytes = string;

export function fromText(text: string): Bytes {
  return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
}

export function toArray(bytes: Bytes): Uint8Array {
  return Uint8Array.from(bytes, (byte) => byte.charCodeAt(0));
}

export function toText(bytes: Bytes): string {
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(toArray(bytes));
}

export function percentEncode(bytes: Bytes): string {
  return bytes.replace(
    /[^\w./-]/g,
    (byte) => `%${byte.charCodeAt(0).toString(16).padStart(2, "0")}`,
  );
}

export function percentDecode(text: string): Bytes {
  const decode = (_: string, hex: string) => String.fromCharCode(parseInt(hex, 16));
  return fromText(text).replace(/%([0-9a-f]{2})/gi, decode);
}
