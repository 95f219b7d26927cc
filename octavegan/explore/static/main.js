// The grid, the keys and photos. What is being looked at is in the address, so it can be reloaded.

import * as detail from "./detail.js";
import { refresh, toggle } from "./favourites.js";
import { SEEDS, seedRecipe, whenDrawn } from "./pictures.js";
import { $, ask, complain, dismiss, element, model, pause, save } from "./server.js";
import { fill, setTile, stopOf } from "./tiles.js";

const PAGE = 60; // tiles that are added at a time
const DEFAULTS = { first: 0, className: null, truncation: 1, open: null };
const body = document.body, grid = $("grid");
let view = DEFAULTS, shownGrid = null;

function fromAddress() {
  try {
    const { first, className, truncation, open } = JSON.parse(decodeURIComponent(location.hash.slice(1)));
    if (Number.isInteger(first) && Number.isFinite(truncation) && (!open || Array.isArray(open.edits)))
      return { first, className: model.classes.includes(className) ? className : null, truncation, open };
  } catch {
    // There is none yet, or it was cut short.
  }
  return DEFAULTS;
}

// With `isStep`, Back returns to what was there before.
function go(changes, isStep = false) {
  const address = `#${encodeURIComponent(JSON.stringify({ ...view, ...changes }))}`;
  const depth = history.state ?? 0;
  if (isStep && address !== location.hash) history.pushState(depth + 1, "", address);
  else history.replaceState(depth, "", address);
  show();
}

const recipeAt = (index) => seedRecipe((view.first + index) % SEEDS, view.className, view.truncation);

function showGrid() {
  $("class").value = view.className ?? "";
  $("truncation").value = view.truncation;
  $("truncation-value").value = view.truncation.toFixed(2);
  const wanted = JSON.stringify([view.first, view.className, view.truncation]);
  if (wanted !== shownGrid) fill(grid, Array.from({ length: grid.children.length || PAGE }, (_, i) => recipeAt(i)));
  shownGrid = wanted;
}

function show() {
  view = fromAddress();
  showGrid();
  body.classList.toggle("open", Boolean(view.open));
  $("back").disabled = !history.state;
  detail.show(view.open ?? recipeAt(0));
}

function open(recipe) {
  dismiss();
  go({ open: recipe }, true);
  if (!$("detail").contains(document.activeElement)) $("detail").focus();
}

function setPicking(isPicking) {
  body.classList.toggle("picking", isPicking);
  $("picking").hidden = !isPicking;
  (isPicking ? stopOf(grid) : $("pick")).focus({ preventScroll: true });
}

function backToGrid() {
  if ($("close").offsetParent) go({ open: null }, true);
  stopOf(grid).focus({ preventScroll: true });
}

async function project(file) {
  if (!file) return;
  if (!$("projecting").hidden) return complain("One photo at a time. Wait for this one first.");
  if (file.size > model.max_photo_bytes)
    return complain(`${file.name} is over ${model.max_photo_bytes >> 20} MiB. Give a smaller picture.`);
  dismiss();
  const query = new URLSearchParams({ name: file.name, ...(view.className && { class: view.className }) });
  const bytes = await file.arrayBuffer().catch(() => complain(`Cannot read ${file.name}. Give one picture.`));
  if (!bytes) return;
  $("projecting").hidden = false;
  $("progress").removeAttribute("value");
  const watch = async () => {
    for (await pause(300); !$("projecting").hidden; await pause(300)) {
      const { share } = await ask("projection");
      if (share) $("progress").value = share;
    }
  };
  watch();
  const { recipe, target } = await ask(`projection?${query}`, bytes).finally(() => ($("projecting").hidden = true));
  detail.targets.set(recipe.photo, target);
  open(recipe);
}

// A variation's tile keeps the focus once it is opened, but goes on to show another picture.
let opener = null;
addEventListener("focusin", ({ target }) => {
  if (target !== opener) opener = null;
});

addEventListener("click", ({ target }) => {
  const tile = target.closest(".tile"), recipe = tile?.recipe;
  if (!recipe) return;
  opener = tile;
  const isStyle = body.classList.contains("picking") && !$("detail").contains(target);
  if (body.classList.contains("picking")) setPicking(false);
  open(isStyle ? detail.mixedWith(recipe) : recipe);
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || $("loop").open) return;
  const key = event.key.toLowerCase(), recipe = (event.target !== opener && event.target.recipe) || detail.current;
  if (key === "escape") {
    if (body.classList.contains("picking")) setPicking(false);
    else if (!dismiss()) backToGrid();
  }
  if (event.target.matches("select")) return; // which takes letters itself
  if (key === "f") toggle(recipe);
  if (key === "s") save("saved/picture", recipe);
});

const hasFiles = (event) => event.dataTransfer.types.includes("Files") && !isDraggingOwn;
let isDraggingOwn = false; // a browser offers one of the page's own images as a file too
addEventListener("dragstart", () => (isDraggingOwn = true));
addEventListener("dragend", () => (isDraggingOwn = false));
addEventListener("dragover", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  body.classList.add("dropping");
});
addEventListener("dragleave", (event) => event.relatedTarget || body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  event.preventDefault();
  body.classList.remove("dropping");
  if (hasFiles(event)) project(event.dataTransfer.files[0]);
  isDraggingOwn = false;
});
addEventListener("paste", (event) => project(event.clipboardData.files[0]));
$("choose-photo").onclick = () => $("photo").click();
$("photo").onchange = () => project($("photo").files[0]).finally(() => ($("photo").value = ""));

$("class").onchange = () => go({ className: $("class").value || null });
// Browsers limit how often an address may change, so a drag only writes its end.
$("truncation").oninput = () => {
  view = { ...view, truncation: Number($("truncation").value) };
  showGrid();
};
$("truncation").onchange = () => go({});
$("shuffle").onclick = () => {
  go({ first: Math.floor(Math.random() * 1e6) });
  scrollTo(0, 0);
};
$("back").onclick = () => history.back();
$("close").onclick = backToGrid;
$("pick").onclick = () => setPicking(true);
$("cancel-pick").onclick = () => setPicking(false);
detail.adjustments.addEventListener("change", () => go({ open: detail.current }));
addEventListener("popstate", show);
addEventListener("focus", refresh); // another tab may have changed them

document.title = `${model.name} · octavegan`;
$("name").textContent = $("name").title = model.name;
$("class").append(...model.classes.map((name) => element("option", { value: name }, name)));
$("class").hidden = !model.classes.length;
body.classList.toggle("pixel-art", model.is_pixel_art);
const [width, height] = model.size;
document.documentElement.style.setProperty("--ratio", width / height);
document.documentElement.style.setProperty("--tile", `${width > 128 ? 176 : 108}px`);
show();

const end = new IntersectionObserver(
  (entries) => {
    if (!entries.at(-1).isIntersecting) return;
    const count = grid.children.length;
    for (let index = count; index < count + PAGE; index++) setTile(grid, index, recipeAt(index));
    end.unobserve($("more")); // to be told again, if it is still in view
    end.observe($("more"));
  },
  { rootMargin: "600px" },
);
end.observe($("more"));

await refresh();
// Finding the sliders' directions takes a moment, so it comes after the first pictures.
await pause(300);
await whenDrawn();
detail.findDirections();
