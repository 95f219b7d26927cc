// Groups of pictures to click. Each group is one stop for Tab, and the arrow keys move within it.

import { keyOf, lazyImage, remove, setRecipe, titleOf } from "./pictures.js";
import { element } from "./server.js";

let favouriteKeys = new Set(), openKey = null;

function decorate(tile) {
  const isFavourite = favouriteKeys.has(tile.key);
  tile.classList.toggle("favourite", isFavourite);
  tile.ariaLabel = tile.title + (isFavourite ? ", a favourite" : "");
  tile.ariaCurrent = tile.key === openKey;
}

export function markFavourites(recipes) {
  favouriteKeys = new Set(recipes.map(keyOf));
  document.querySelectorAll(".tile").forEach(decorate);
}

export function markOpen(recipe) {
  openKey = keyOf(recipe);
  document.querySelectorAll(".tile").forEach(decorate);
}

export function setTile(group, index, recipe) {
  let tile = group.children[index];
  if (tile) setRecipe(tile.firstChild, recipe);
  else group.append((tile = element("button", { className: "tile", tabIndex: -1 }, lazyImage(recipe))));
  Object.assign(tile, { recipe, key: keyOf(recipe), title: titleOf(recipe) });
  if (!index && !stopOf(group)) tile.tabIndex = 0;
  decorate(tile);
  return tile;
}

// Tiles are used again, so that the focus stays where it is.
export function fill(group, recipes) {
  const spare = [...group.children].slice(recipes.length);
  if (spare.includes(document.activeElement)) group.children[recipes.length - 1]?.focus();
  spare.forEach(remove);
  return recipes.map((recipe, index) => setTile(group, index, recipe));
}

export const stopOf = (group) => group.querySelector(".tile[tabindex='0']");

addEventListener("focusin", ({ target }) => {
  if (!target.matches?.(".tile")) return;
  stopOf(target.parentNode).tabIndex = -1;
  target.tabIndex = 0;
});

addEventListener("keydown", (event) => {
  if (!event.target.matches(".tile") || event.altKey || event.metaKey) return;
  const tiles = [...event.target.parentNode.children], at = tiles.indexOf(event.target);
  const across = Math.max(tiles.findIndex((tile) => tile.offsetTop > tiles[0].offsetTop), 1);
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across, Home: -at }[event.key];
  if (step === undefined) return;
  event.preventDefault();
  tiles[at + step]?.focus();
});
