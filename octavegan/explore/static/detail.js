// The open picture, with its variations, mixes and sliders.

import { changes, favourites, isFavourite, toggle } from "./favourites.js";
import { SEEDS, draw, edited, keyOf, known, lazyImage, seedRecipe, setRecipe, titleOf } from "./pictures.js";
import { $, ask, complain, element, model, save } from "./server.js";
import { fill, markOpen } from "./tiles.js";

const SHOWN = 12, REACH = 3; // a slider's, in standard deviations

export let current = null;
export const adjustments = new EventTarget();
export const targets = new Map(); // from a projection to its photo, which is stored nowhere
let firstVariation = 0, sliders = [], directions = null, isDrawing = false;

export function show(recipe) {
  current = recipe;
  markOpen(recipe);
  showPicture();
  showFavourite();
  showChoices();
}

// While a slider is dragged, it skips to the latest position.
async function showPicture() {
  $("title").textContent = $("title").title = titleOf(current);
  $("target").hidden = !targets.has(current.photo);
  if (targets.has(current.photo)) $("target").src = targets.get(current.photo);
  if (isDrawing) return;
  isDrawing = true;
  try {
    for (let recipe = null; recipe !== current; ) {
      recipe = current;
      const { url, error } = known(recipe) ? { url: known(recipe) } : (await draw([recipe]))[0];
      if (url) $("picture").src = url;
      else $("picture").removeAttribute("src");
      if (error) complain(error);
    }
  } finally {
    isDrawing = false;
  }
}

function showFavourite() {
  $("favourite").ariaPressed = isFavourite(current);
}

function showChoices() {
  const tab = document.querySelector("[name=tab]:checked").value;
  for (const section of document.querySelectorAll("#detail section")) section.hidden = section.id !== tab;
  ({ vary: showVariations, mix: showMixes, adjust: showSliders })[tab]();
}

function showVariations() {
  // Other seeds at each depth, or choosing one tile again and again would go in a straight line.
  const first = firstVariation + 1000 * current.edits.length, spread = Number($("spread").value);
  const variation = (_, index) => edited(current, { kind: "variation", seed: first + index, spread });
  fill($("variations"), Array.from({ length: SHOWN }, variation));
}

// A second mix takes the place of the first.
export function mixedWith(style) {
  return edited({ ...current, edits: current.edits.filter((edit) => edit.kind !== "mix") }, { kind: "mix", style });
}

function showMixes() {
  if (!model.can_mix) return;
  const seeds = Array.from({ length: SHOWN }, (_, index) => seedRecipe((current.seed + 1 + index) % SEEDS, null, 1));
  const others = new Map([...favourites.toReversed(), ...seeds].map((recipe) => [keyOf(recipe), recipe]));
  others.delete(keyOf(current));
  const styles = [...others.values()].slice(0, SHOWN);
  fill($("mixes"), styles.map(mixedWith)).forEach((tile, index) => {
    tile.title = tile.ariaLabel = `In the colours of ${titleOf(styles[index])}`;
    if (tile.children[1]) setRecipe(tile.children[1], styles[index]);
    else tile.append(lazyImage(styles[index], "inset"));
  });
}

const lastMove = () => (current.edits.at(-1)?.kind === "move" ? current.edits.at(-1) : null);

function moved(amounts) {
  const still = { ...current, edits: current.edits.slice(0, lastMove() ? -1 : undefined) };
  return amounts.some(Boolean) ? edited(still, { kind: "move", amounts }) : still;
}

export const findDirections = () => (directions ??= ask("directions", {}));

async function showSliders() {
  const { count } = await findDirections();
  $("adjust-note").textContent = "The model’s main directions.";
  $("reset").disabled = !lastMove();
  for (let index = 0; index < count; index++) {
    const alone = (amount) => moved(Array.from({ length: count }, (_, at) => (at === index ? amount : 0)));
    const slider = (sliders[index] ??= newSlider(index));
    slider.value = lastMove()?.amounts[index] ?? 0;
    setRecipe(slider.previousSibling, alone(-REACH));
    setRecipe(slider.nextSibling, alone(REACH));
  }
}

function newSlider(index) {
  const slider = element("input", { type: "range", min: -REACH, max: REACH, step: 0.1 });
  slider.ariaLabel = `Direction ${index + 1}`;
  slider.oninput = () => {
    current = moved(sliders.map((each) => Number(each.value)));
    showPicture();
  };
  slider.onchange = () => adjustments.dispatchEvent(new Event("change"));
  const end = () => element("img", { alt: "" });
  $("sliders").append(element("div", { className: "slider" }, end(), slider, end()));
  return slider;
}

$("can-mix").hidden = !model.can_mix;
$("cannot-mix").hidden = model.can_mix;
document.querySelector(".tabs").onchange = showChoices;
$("spread").oninput = showVariations;
$("other-variations").onclick = () => {
  firstVariation += SHOWN;
  showVariations();
};
$("reset").onclick = () => {
  current = moved([]);
  sliders[0].focus();
  adjustments.dispatchEvent(new Event("change"));
};
$("favourite").onclick = () => toggle(current);
$("save").onclick = () => save("saved/picture", current);
changes.addEventListener("change", () => {
  if (!current) return;
  showFavourite();
  showChoices();
});
