// The favourites, in their tray and as a loop. The server keeps them, in the loop's order.

import { keyOf, lazyImage, remove, titleOf } from "./pictures.js";
import { $, ask, dismiss, element, save } from "./server.js";
import { fill, markFavourites } from "./tiles.js";

export let favourites = [];
export const changes = new EventTarget();
export const isFavourite = (recipe) => favourites.some((each) => keyOf(each) === keyOf(recipe));

function show(recipes) {
  favourites = recipes;
  markFavourites(recipes);
  fill($("favourites"), recipes);
  $("no-favourites").hidden = recipes.length > 0;
  $("open-loop").disabled = recipes.length < 2;
  if ($("loop").open) showLoop();
  changes.dispatchEvent(new Event("change"));
}

// One change at a time, each from what the last one left.
let last = Promise.resolve();
function inTurn(request) {
  const done = last.then(request).then(show);
  last = done.catch(() => {});
  return done;
}

export const refresh = () => inTurn(() => ask("favourites"));
const place = (recipe, index) => inTurn(() => ask("favourites", { recipe, index }));

export async function toggle(recipe) {
  await inTurn(() => ask("favourites", { recipe, index: isFavourite(recipe) ? null : favourites.length }));
  if (isFavourite(recipe)) $("favourites").scrollLeft = $("favourites").scrollWidth;
}

const loop = () => ({ recipes: favourites, frames: Number($("pace").value) });
let dragged = null;

function entry(recipe, index) {
  const count = favourites.length;
  const button = (textContent, title, to, column) =>
    element("button", {
      textContent, title, className: "quiet", ariaLabel: `${title}: ${titleOf(recipe)}`,
      async onclick() {
        await place(recipe, to);
        const item = $("order").children[to ?? Math.min(index, count - 2)];
        (item?.querySelectorAll("button")[column] ?? $("close-loop")).focus();
      },
    });
  return element(
    "li",
    {
      ondragstart: () => (dragged = recipe),
      ondragend: () => (dragged = null),
      ondragover: (event) => dragged && event.preventDefault(),
      ondrop: () => dragged && place(dragged, index),
    },
    lazyImage(recipe),
    button("‹", "Earlier", (index + count - 1) % count, 0),
    button("×", "Remove", null, 1),
    button("›", "Later", (index + 1) % count, 2),
  );
}

function showLoop() {
  const shown = [...$("order").children];
  if (keyOf($("order").recipes) !== keyOf(favourites)) {
    $("order").recipes = favourites;
    shown.forEach(remove);
    $("order").append(...favourites.map(entry));
  }
  $("save-mp4").disabled = $("save-gif").disabled = favourites.length < 2;
  preview();
}

let previewed = null, isPreviewing = false;

// Changes that come while a film is being drawn are all caught by the next one.
async function preview() {
  if (isPreviewing) return;
  isPreviewing = true;
  try {
    while ($("loop").open && favourites.length > 1 && previewed !== keyOf(loop())) {
      const wanted = loop();
      $("film-note").textContent = "Drawing the loop…";
      const film = await ask("preview", wanted);
      URL.revokeObjectURL($("film").src);
      $("film").src = URL.createObjectURL(film);
      previewed = keyOf(wanted);
    }
    if ($("loop").open && favourites.length > 1) $("film").play().catch(() => {});
    else $("film").pause();
  } finally {
    isPreviewing = false;
    $("film-note").textContent = favourites.length < 2 ? "A loop needs two favourites." : "";
  }
}

$("open-loop").onclick = () => {
  dismiss();
  $("loop").append($("messages")); // all else is inert while it is open
  $("loop").showModal();
  showLoop();
};
$("close-loop").onclick = () => $("loop").close();
$("loop").onclose = () => {
  document.body.append($("messages"));
  $("film").pause();
};
$("pace").onchange = preview;
for (const suffix of ["mp4", "gif"]) {
  const button = $(`save-${suffix}`), label = button.textContent;
  button.onclick = async () => {
    if (button.textContent !== label) return;
    button.textContent = "Saving…";
    await save("saved/loop", { ...loop(), suffix }).finally(() => (button.textContent = label));
  };
}
