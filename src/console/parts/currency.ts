import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { formatMoney } from "../../api/money.ts";
import { numberFormat } from "../number-format.ts";

/** The currency code that amounts are displayed with. */
export const CurrencyContext = createContext("");

export const createAmountFormatter = (currency: string) => (millionths: number) =>
  `${numberFormat.formatDecimal(formatMoney(millionths))} ${currency}`;

export const useCurrency = () => useContext(CurrencyContext);

export const useAmountFormatter = () => createAmountFormatter(useCurrency());
