// Requests to the server, and what the page says about them. Names only ever go in as text.

export const $ = (id) => document.getElementById(id);
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

class Refusal extends Error {} // by the server, with cause and remedy

let modelId = "";

// With a body it is a POST. While the server is stopped, it waits and tries again.
export async function ask(path, body) {
  const isJson = !(body instanceof ArrayBuffer);
  const options = body && {
    method: "POST",
    headers: { "Octavegan-Model": modelId, "Content-Type": `application/${isJson ? "json" : "octet-stream"}` },
    body: isJson ? JSON.stringify(body) : body,
  };
  for (;;) {
    let response, answer;
    try {
      response = await fetch(path, options);
      answer = await (response.headers.get("Content-Type") === "video/mp4" ? response.blob() : response.text());
    } catch {
      $("stopped").hidden = false;
      await pause(500);
      continue;
    }
    $("stopped").hidden = true;
    if (response.status === 409) location.replace("/"); // another model is served here now
    if (answer instanceof Blob) return answer;
    if (!response.ok) throw new Refusal(answer.startsWith("{") ? JSON.parse(answer).error : answer);
    return JSON.parse(answer);
  }
}

export const model = await ask("model");
modelId = model.id;

export function complain(message) {
  $("problem-text").textContent = message;
  $("problem").hidden = false;
}

export async function save(path, body) {
  const saved = await ask(path, body);
  $("saved-path").textContent = saved.path;
  $("command").textContent = saved.command;
  $("copy").textContent = "Copy command";
  $("download").href = `saved/${saved.name}`;
  $("saved").hidden = false;
}

// Whether there was a message to put away.
export function dismiss() {
  const shown = [$("problem"), $("saved")].filter((card) => !card.hidden);
  for (const card of shown) card.hidden = true;
  return shown.length > 0;
}

addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Refusal) event.preventDefault();
  complain(event.reason.message);
});
$("dismiss-problem").onclick = $("dismiss-saved").onclick = dismiss;
$("copy").onclick = async () => {
  await navigator.clipboard.writeText($("command").textContent);
  $("copy").textContent = "Copied";
};
