// Keeps a form with its entry in the browser's history, for a reload, Back or Forward.
// It may hold passwords and a browser writes its storage to disk, so it is encrypted.

function keeper(hexKey) {
  const bytes = (text) => Uint8Array.from(text, (character) => character.charCodeAt(0));
  const raw = Uint8Array.from(hexKey.match(/../g), (pair) => parseInt(pair, 16));
  const key = crypto.subtle.importKey("raw", raw, "AES-GCM", false, ["encrypt", "decrypt"]);
  const cipher = (iv) => ({ name: "AES-GCM", iv });
  let latest = 0;

  return {
    async keep(state) {
      if (!history.state) history.replaceState(crypto.randomUUID(), "");
      const [turn, iv] = [++latest, crypto.getRandomValues(new Uint8Array(12))];
      const plain = new TextEncoder().encode(JSON.stringify(state));
      const sealed = new Uint8Array(await crypto.subtle.encrypt(cipher(iv), await key, plain));
      if (turn !== latest) return;
      const text = Array.from([...iv, ...sealed], (byte) => String.fromCharCode(byte)).join("");
      try {
        sessionStorage.setItem(history.state, text);
      } catch {
        sessionStorage.clear(); // Earlier forms have filled it.
        sessionStorage.setItem(history.state, text);
      }
    },
    async kept() {
      const stored = bytes(sessionStorage.getItem(history.state) ?? "");
      if (!stored.length) return null;
      const plain = await crypto.subtle.decrypt(cipher(stored.slice(0, 12)), await key, stored.slice(12));
      return JSON.parse(new TextDecoder().decode(plain));
    },
    forget(address) {
      latest++;
      sessionStorage.removeItem(history.state);
      history.replaceState(null, "", address);
    },
  };
}
